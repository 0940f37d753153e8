// From readings of a work counter to the work lost per scrape. No IO, no clock.

package main

import (
	"cmp"
	"fmt"
	"slices"
	"sort"
)

const (
	// Around a scrape, in seconds. It takes in the collection of the scrape's garbage.
	margin = 1.0
	// A shorter unscraped stretch says little about the target's pace.
	shortestFlank = 2.0
)

// A span is a stretch of time, in seconds.
type span struct{ from, to float64 }

func (s span) length() float64 { return s.to - s.from }

type reading struct{ time, work float64 }

// A series holds readings in order of time.
type series []reading

// at interpolates, for a time after the first reading and up to the last.
func (s series) at(time float64) float64 {
	next := sort.Search(len(s), func(i int) bool { return s[i].time >= time })
	a, b := s[next-1], s[next]
	return a.work + (b.work-a.work)*(time-a.time)/(b.time-a.time)
}

func (s series) pace(over span) float64 {
	return (s.at(over.to) - s.at(over.from)) / over.length()
}

// scrapesOf joins requests whose margins touch.
func scrapesOf(requests []span) []span {
	var scrapes []span
	byStart := func(a, b span) int { return cmp.Compare(a.from, b.from) }
	for _, request := range slices.SortedFunc(slices.Values(requests), byStart) {
		if last := len(scrapes) - 1; last >= 0 && request.from-scrapes[last].to < 2*margin {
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
	// The work lost, as the seconds that it takes unscraped.
	lost float64
}

// pairsOf has a pair for each scrape but the first and the last, which only bound the others.
func pairsOf(work series, scrapes []span) ([]pair, error) {
	var pairs []pair
	for i := 1; i+1 < len(scrapes); i++ {
		scrape := scrapes[i]
		// Equal flanks cancel a linear drift. Each takes at most half a gap, because pairs that
		// shared one would not be independent.
		flank := min(scrape.from-scrapes[i-1].to, scrapes[i+1].from-scrape.to)/2 - margin
		if flank < shortestFlank {
			return nil, fmt.Errorf("scrape %d took %.1f s and is too close to another; raise -interval", i, scrape.length())
		}
		held := span{scrape.from - margin, scrape.to + margin}
		before, after := span{held.from - flank, held.from}, span{held.to, held.to + flank}
		if len(work) == 0 || before.from <= work[0].time || after.to > work[len(work)-1].time {
			return nil, fmt.Errorf("the work counter was not read around scrape %d", i)
		}
		unscraped := (work.pace(before) + work.pace(after)) / 2
		if unscraped <= 0 {
			return nil, fmt.Errorf("the target did no work around scrape %d", i)
		}
		pairs = append(pairs, pair{scrape, (1 - work.pace(held)/unscraped) * held.length()})
	}
	return pairs, nil
}

// losses gives the share of throughput lost at the default interval, and while a scrape runs.
func losses(pairs []pair) (atDefaults, whileScraped estimate) {
	var ofRound, ofScrape []float64
	for _, pair := range pairs {
		ofRound = append(ofRound, pair.lost/defaultInterval.Seconds())
		ofScrape = append(ofScrape, pair.lost/pair.scrape.length())
	}
	return estimateMean(ofRound), estimateMean(ofScrape)
}
