"""`silent_sender.py URL`: uses a tenth of a core in bursts, and sends its ticks as OTLP, but only when it has any.

It stands in for OpenTelemetry's eBPF profiler, which cannot run here. Its ticks come from its own CPU clock.
"""

import json
import sys
import time
import urllib.request

PERIOD_NANOS = 10_000_000


def send(url: str, start: int, taken: int) -> None:
    profile = {
        "sampleType": {"typeStrindex": 1, "unitStrindex": 2},
        "periodType": {"typeStrindex": 3, "unitStrindex": 4},
        "period": PERIOD_NANOS,
        "timeUnixNano": start * 10**9,
        "durationNano": 2 * 10**9,
        "samples": [{"stackIndex": 1, "values": [taken]}],
    }
    resource = {"attributes": [{"key": "service.name", "value": {"stringValue": "silent"}}]}
    dictionary = {
        "stringTable": ["", "samples", "count", "cpu", "nanoseconds", "work"],
        "functionTable": [{}, {"nameStrindex": 5}],
        "locationTable": [{}, {"lines": [{"functionIndex": 1}]}],
        "stackTable": [{}, {"locationIndices": [1]}],
    }
    body = {"resourceProfiles": [{"resource": resource, "scopeProfiles": [{"profiles": [profile]}]}], "dictionary": dictionary}
    request = urllib.request.Request(f"{url}/v1development/profiles", json.dumps(body).encode(), {"Content-Type": "application/json"})
    urllib.request.urlopen(request).close()


if __name__ == "__main__":
    sent = 0
    while True:
        start = (int(time.time()) // 8 + 1) * 8 + 1
        time.sleep(start - time.time())
        until = time.process_time() + 0.8
        while (left := until - time.process_time()) > 0:
            end = time.monotonic() + left
            while time.monotonic() < end:
                sum(range(2_000))
        ticks = time.process_time_ns() // PERIOD_NANOS
        taken, sent = ticks - sent, ticks
        send(sys.argv[1], start, taken)
