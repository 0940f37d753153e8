// A program that uses a known share of a core. It serves pprof, or pushes its CPU profile with no
// name for its instance. A line on standard input makes its next CPU profile fail, and it exits
// when that closes.
package main

import (
	"bufio"
	"bytes"
	"flag"
	"log"
	"net/http"
	_ "net/http/pprof"
	"os"
	"runtime"
	"runtime/pprof"
	"sync/atomic"
	"syscall"
	"time"

	"planted/internal/serve"
)

// Go does not profile what its runtime spends on waking up, so the load wakes seldom.
const (
	tick      = time.Second
	pushEvery = 8 * time.Second
)

var sink uint64

func cpuTime() time.Duration {
	var usage syscall.Rusage
	if err := syscall.Getrusage(syscall.RUSAGE_SELF, &usage); err != nil {
		log.Fatal(err)
	}
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// Works by CPU time, so that a busy machine delays the load and does not shrink it.
func work(cores float64, period, busy, phase time.Duration) {
	runtime.LockOSThread()
	last, due := time.Now().Truncate(tick), cpuTime()
	for {
		time.Sleep(time.Until(last.Add(tick + phase)))
		last = last.Add(tick)
		if time.Duration(last.UnixNano())%period < busy {
			due = max(due, cpuTime()) + time.Duration(cores*float64(tick))
		}
		// Each reading of the CPU clock lets the kernel switch threads between two of its ticks. The
		// profiler's timer fires only at a tick, so frequent readings would make it lose samples.
		for left := due - cpuTime(); left > 0; left = due - cpuTime() {
			for start := time.Now(); time.Since(start) < left; {
				for i := 0; i < 20_000; i++ {
					sink = sink*31 ^ sink>>7 + 1
				}
			}
		}
	}
}

func push(url string) {
	for {
		profile := &bytes.Buffer{}
		if err := pprof.StartCPUProfile(profile); err != nil {
			log.Fatal(err)
		}
		time.Sleep(time.Until(time.Now().Truncate(pushEvery).Add(pushEvery)))
		pprof.StopCPUProfile()
		go func() {
			if reply, err := http.Post(url, "application/octet-stream", profile); err == nil {
				reply.Body.Close()
			}
		}()
	}
}

func main() {
	cores := flag.Float64("cores", 0.2, "what it uses while it is busy")
	period := flag.Duration("period", time.Second, "how often it starts to be busy")
	busy := flag.Duration("busy", time.Second, "for how long")
	url := flag.String("push", "", "the `URL` to push to")
	phase := flag.Duration("phase", 0, "when in each second it works")
	flag.Parse()
	go work(*cores, *period, *busy, *phase)

	var fails atomic.Bool
	if *url != "" {
		go push(*url)
	} else {
		listener, err := serve.Listen()
		if err != nil {
			log.Fatal(err)
		}
		go http.Serve(listener, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			// Answering the others every few seconds would be a load of its own, outside the CPU profile.
			if r.URL.Path != "/debug/pprof/profile" {
				http.NotFound(w, r)
				return
			}
			if fails.Swap(false) {
				http.Error(w, "planted failure", http.StatusInternalServerError)
				return
			}
			http.DefaultServeMux.ServeHTTP(w, r)
		}))
	}
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		fails.Store(true)
	}
}
