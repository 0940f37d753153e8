// What a run should have stored. No IO, no clock.

package main

import (
	"fmt"
	"time"
)

// An endpoint is a route under /debug/pprof/, with one type that a good reply leaves in the store.
type endpoint struct {
	name string
	// Filed under the round of the request, and never empty.
	direct string
	// Filed under the round before, in which the increase started.
	increase string
}

var (
	heapEndpoint      = endpoint{"heap", "inuse_space", "alloc_space"}
	mutexEndpoint     = endpoint{"mutex", "", "mutex_delay"}
	blockEndpoint     = endpoint{"block", "", "block_delay"}
	goroutineEndpoint = endpoint{"goroutine", "goroutines", ""}
	cpuEndpoint       = endpoint{"profile", "cpu", ""}

	goEndpoints = []endpoint{heapEndpoint, mutexEndpoint, blockEndpoint, goroutineEndpoint, cpuEndpoint}
	// A jemalloc dump has no counters.
	tikvEndpoints = []endpoint{{"heap", "inuse_space", ""}, cpuEndpoint}
)

type target struct {
	service, instance string
	endpoints         []endpoint
}

// rounds are consecutive. The agent starts each at a multiple of the interval in Unix time.
type rounds struct {
	first    time.Time
	interval time.Duration
	count    int
}

func nextRound(now time.Time, interval time.Duration) time.Time {
	return now.Add(interval - time.Duration(now.UnixNano())%interval)
}

func (r rounds) start(index int) time.Time { return r.first.Add(time.Duration(index) * r.interval) }

type slot struct {
	Instance, Type string
	Round          int64
	Interval       time.Duration `json:"round_interval"`
}

func (s slot) describe() string {
	return fmt.Sprintf("%s of %s in round %d", s.Type, s.Instance, s.Round)
}

// A storedProfile is a row of the table `profiles`.
type storedProfile struct {
	slot
	Status, Error string
	Total         float64
}

// audit lists the failures of any round, and what the counted rounds lack.
func audit(rows []storedProfile, targets []target, counted rounds) (failed, missing []string) {
	totals := map[slot]float64{}
	for _, row := range rows {
		switch row.Status {
		case "ok":
			totals[row.slot] = row.Total
		case "failed":
			failed = append(failed, row.describe()+": "+row.Error)
		}
	}
	for _, target := range targets {
		expect := func(name string, round int, mayBeEmpty bool) {
			wanted := slot{target.instance, name, counted.start(round).Unix(), counted.interval}
			if total, stored := totals[wanted]; name != "" && (!stored || total == 0 && !mayBeEmpty) {
				missing = append(missing, wanted.describe())
			}
		}
		for round := range counted.count {
			for _, endpoint := range target.endpoints {
				expect(endpoint.direct, round, false)
				expect(endpoint.increase, round-1, true)
			}
		}
	}
	return failed, missing
}
