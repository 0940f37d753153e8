// From readings of a target and its twin to the work lost per scrape. No IO, no clock.

package main

import (
	"cmp"
	"fmt"
	"slices"
	"sort"
)

const (
	// A window's edge is averaged over this many seconds. Garbage collection halves the Go target's
	// pace about every other second, and a sharp edge would cut those cycles at random.
	blur = 4.0
	// Before a scrape, so that no reading of a flank falls inside it.
	lead = blur/2 + 0.5
	// After a scrape. It takes in the collection of the scrape's garbage.
	tail = blur/2 + 2
	// A shorter unscraped stretch says little about the target's pace.
	shortestFlank = 2.0
)

// A span is a stretch of time, in seconds.
type span struct{ from, to float64 }

func (s span) length() float64 { return s.to - s.from }

// A reading holds a process's work and CPU seconds so far.
type reading struct{ time, work, cpu float64 }

// A series holds readings in order of time.
type series []reading

func (s series) covers(over span) bool {
	return len(s) > 0 && s[0].time < over.from-blur/2 && over.to+blur/2 <= s[len(s)-1].time
}

// at interpolates, for a time that the series covers.
func (s series) at(time float64) reading {
	next := sort.Search(len(s), func(i int) bool { return s[i].time >= time })
	a, b := s[next-1], s[next]
	part := (time - a.time) / (b.time - a.time)
	return reading{time, a.work + part*(b.work-a.work), a.cpu + part*(b.cpu-a.cpu)}
}

// edge is the mean reading over the blur around a time.
func (s series) edge(time float64) reading {
	const steps = 40
	mean := reading{time: time}
	for step := range steps {
		r := s.at(time + blur*((float64(step)+0.5)/steps-0.5))
		mean.work += r.work / steps
		mean.cpu += r.cpu / steps
	}
	return mean
}

// during adds up the increases over some spans.
func (s series) during(spans ...span) (sum reading) {
	for _, over := range spans {
		a, b := s.edge(over.from), s.edge(over.to)
		sum = reading{sum.time + over.length(), sum.work + b.work - a.work, sum.cpu + b.cpu - a.cpu}
	}
	return sum
}

// pace is per CPU second. A scrape's extra threads win the target more than half the core, which
// by the wall clock would hide their cost.
func (r reading) pace() float64 { return r.work / r.cpu }

func (r reading) cores() float64 { return r.cpu / r.time }

// scrapesOf joins requests whose margins touch.
func scrapesOf(requests []span) []span {
	var scrapes []span
	byStart := func(a, b span) int { return cmp.Compare(a.from, b.from) }
	for _, request := range slices.SortedFunc(slices.Values(requests), byStart) {
		if last := len(scrapes) - 1; last >= 0 && request.from-scrapes[last].to < lead+tail {
			scrapes[last].to = max(scrapes[last].to, request.to)
		} else {
			scrapes = append(scrapes, request)
		}
	}
	return scrapes
}

// A pair compares one scrape with the unscraped time around it.
type pair struct {
	scrape span
	// The target's share of the core. Time that a scrape kept it waiting would show only here.
	shareInside, shareAround float64
	// The work lost, as the seconds that it takes unscraped on a whole core.
	lost float64
}

// pairsOf has a pair for each scrape but the first and the last, which only bound the others.
func pairsOf(target, twin series, scrapes []span) ([]pair, error) {
	var pairs []pair
	for i := 1; i+1 < len(scrapes); i++ {
		scrape := scrapes[i]
		// Equal flanks cancel a linear drift. Each takes at most half a gap, so that pairs
		// share no more than an edge.
		flank := min(scrape.from-scrapes[i-1].to, scrapes[i+1].from-scrape.to)/2 - tail
		if flank < shortestFlank {
			return nil, fmt.Errorf("scrape %d took %.1f s and is too close to another; raise -interval", i, scrape.length())
		}
		held := span{scrape.from - lead, scrape.to + tail}
		before, after := span{held.from - flank, held.from}, span{held.to, held.to + flank}
		if whole := (span{before.from, after.to}); !target.covers(whole) || !twin.covers(whole) {
			return nil, fmt.Errorf("the work counters were not read around scrape %d", i)
		}
		inside, around := target.during(held), target.during(before, after)
		twinInside, twinAround := twin.during(held), twin.during(before, after)
		if min(around.work, twinInside.work, twinAround.work) <= 0 {
			return nil, fmt.Errorf("the target or its twin did no work around scrape %d", i)
		}
		// The twin tells how the core's speed changed, and the flanks how the two differ anyway.
		unscraped := around.pace() * twinInside.pace() / twinAround.pace()
		pairs = append(pairs, pair{scrape, inside.cores(), around.cores(), inside.cpu - inside.work/unscraped})
	}
	return pairs, nil
}

// loss is the share of a whole core's throughput that is lost at the default interval.
func loss(pairs []pair) estimate {
	var shares []float64
	for _, pair := range pairs {
		shares = append(shares, pair.lost/defaultInterval.Seconds())
	}
	return estimateMean(shares)
}
