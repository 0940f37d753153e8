// A program whose costs are known. It prints its address, starts a regression at the first line on
// standard input, and exits when that closes. With flags, it stands in for TiDB.
package main

import (
	"bufio"
	"flag"
	"log"
	"net/http"
	_ "net/http/pprof"
	"os"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"planted/internal/serve"
)

const waiters = 25

var (
	regressed atomic.Bool
	sink      atomic.Uint64
	garbage   []byte
	kept      [][]byte
	lock      sync.Mutex
)

// Small enough to be inlined, so that profiles hold inlined frames.
func mix(x uint64) uint64 { return x*6364136223846793005 + 1 }

func finish(x uint64) {
	for i := 0; i < 2_500_000; i++ {
		x = mix(x) ^ x>>7
	}
	sink.Store(x)
}

//go:noinline
func plantedHot() {
	x := sink.Load()
	for i := 0; i < 18_000_000; i++ {
		x = x*31 ^ x>>7
	}
	finish(x)
}

//go:noinline
func plantedRegression() {
	x := sink.Load()
	for i := 0; i < 60_000_000; i++ {
		x = x*33 ^ x>>5
	}
	sink.Store(x)
}

//go:noinline
func plantedAllocation() { garbage = make([]byte, 1<<20) }

//go:noinline
func plantedRetention() { kept = append(kept, make([]byte, 32<<20)) }

//go:noinline
func plantedContention() {
	for {
		lock.Lock()
		time.Sleep(20 * time.Millisecond)
		lock.Unlock()
	}
}

//go:noinline
func plantedWaiter() { select {} }

// Recursion, so that totals can be checked against it.
//
//go:noinline
func descend(depth int) {
	if depth == 0 {
		plantedHot()
		return
	}
	descend(depth - 1)
}

func work() {
	for {
		descend(3)
		plantedAllocation()
		if regressed.Load() {
			plantedRegression()
		}
		time.Sleep(30 * time.Millisecond)
	}
}

func main() {
	hang := flag.Bool("hang", false, "accept connections and never answer")
	flag.Parse()

	runtime.SetMutexProfileFraction(1)
	runtime.SetBlockProfileRate(1)
	plantedRetention()
	runtime.GC()
	for i := 0; i < waiters; i++ {
		go plantedWaiter()
	}
	go plantedContention()
	go plantedContention()
	go work()

	listener, err := serve.Listen()
	if err != nil {
		log.Fatal(err)
	}
	if *hang {
		go serve.Hang(listener)
	} else {
		go http.Serve(listener, serve.Counted(http.DefaultServeMux))
	}
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		regressed.Store(true)
	}
}
