// Known work for the sampler: a leaf with no frame, inlined calls, and the garbage collector.
package main

import (
	"fmt"
	"os"
	"strconv"
	"syscall"
	"time"
)

var (
	sink  uint64
	index map[string]int
)

func mix(x, y uint64) uint64 { return x<<5 ^ x>>7 ^ y }

//go:noinline
func plantedLeaf(rounds uint64) (x uint64) {
	for ; rounds > 0; rounds-- {
		x = mix(x, rounds)
	}
	return x
}

//go:noinline
func plantedCaller() { sink += plantedLeaf(500_000) }

//go:noinline
func plantedIndex() {
	index = map[string]int{}
	for at := 0; at < 2000; at++ {
		index[strconv.Itoa(at*7919)] = at
	}
}

func main() {
	seconds, _ := strconv.ParseFloat(os.Args[1], 64)
	for start := time.Now(); time.Since(start).Seconds() < seconds; {
		plantedCaller()
		plantedIndex()
	}
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage)
	fmt.Println("used", float64(usage.Utime.Nano()+usage.Stime.Nano())/1e9)
}
