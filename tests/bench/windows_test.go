package main

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"
)

// simulate has 32 scrapes of 20 s. Each takes cost CPU seconds from a target that meanwhile gets
// share of the core. The core's speed jumps every 5 s, and the twin is a little slower throughout.
func simulate(cost, share, wander, ownNoise float64) (target, twin series, scrapes []span) {
	random := rand.New(rand.NewPCG(1, 2))
	target, twin = series{{}}, series{{}}
	var speed float64
	for step := range 32 * 400 {
		time := float64(step) / 10
		if step%400 == 0 {
			scrapes = append(scrapes, span{time, time + 20})
		}
		if step%50 == 0 {
			speed = 1000 * (1 + wander*random.NormFloat64())
		}
		advance := func(s series, cpu, useful float64) series {
			work := useful * speed * (1 + ownNoise*random.NormFloat64())
			return append(s, reading{time + 0.1, s[step].work + work, s[step].cpu + cpu})
		}
		cpu, wasted := 0.05, 0.0
		if step%400 < 200 {
			cpu, wasted = share/10, cost/200
		}
		target = advance(target, cpu, cpu-wasted)
		twin = advance(twin, 0.1-cpu, 0.97*(0.1-cpu))
	}
	return target, twin, scrapes
}

func TestPlantedLossIsRecoveredUnderCommonNoise(t *testing.T) {
	for name, planted := range map[string]struct{ cost, share, wander, ownNoise, tolerance float64 }{
		"quiet":     {0.3, 0.5, 0, 0, 1e-9},
		"no loss":   {0, 0.5, 0.05, 0, 1e-9},
		"wandering": {0.3, 0.5, 0.05, 0, 0.0001},
		// The two then weigh the moments of a window differently, so a little wandering is left.
		"uneven split": {0.3, 0.6, 0.05, 0, 0.0005},
		"own noise":    {0.3, 0.5, 0.05, 0.03, 0.0005},
	} {
		t.Run(name, func(t *testing.T) {
			pairs, err := pairsOf(simulate(planted.cost, planted.share, planted.wander, planted.ownNoise))
			if err != nil || len(pairs) != 30 {
				t.Fatalf("%d pairs, %v", len(pairs), err)
			}
			got := loss(pairs)
			near(t, "the loss at default settings", got.mean, planted.cost/60, planted.tolerance)
			near(t, "the interval's reach", got.high-got.mean, 0, planted.tolerance)
		})
	}
}

func TestGarbageCollectionCyclesAreNotTakenForLoss(t *testing.T) {
	target, twin, scrapes := simulate(0.3, 0.5, 0, 0)
	for step := range target {
		// Ahead and behind by a tenth of a CPU second, in cycles that do not divide the interval.
		target[step].work += 100 * math.Sin(2*math.Pi*target[step].time/1.9)
	}
	pairs, err := pairsOf(target, twin, scrapes)
	if err != nil {
		t.Fatal(err)
	}
	for _, pair := range pairs {
		near(t, "the work lost", pair.lost, 0.3, 0.06)
	}
}

func TestCloseRequestsAreOneScrape(t *testing.T) {
	got := scrapesOf([]span{{24, 25}, {0, 0.2}, {0.3, 10.5}, {1, 2}, {11, 11.5}})
	if want := []span{{0, 11.5}, {24, 25}}; !slices.Equal(got, want) {
		t.Errorf("got %v, not %v", got, want)
	}
}

func TestPairWithoutAFairBaselineIsRefused(t *testing.T) {
	spaced := []span{{0, 10}, {24, 34}, {48, 58}}
	busy, idle, short := series{{}, {60, 60, 30}}, series{{}, {60, 0, 0}}, series{{}, {36, 36, 18}}
	if _, err := pairsOf(busy, busy, spaced); err != nil {
		t.Fatal(err)
	}
	for name, run := range map[string]struct {
		target, twin series
		scrapes      []span
	}{
		"crowded":       {busy, busy, []span{{0, 10}, {13, 23}, {48, 58}}},
		"unread target": {short, busy, spaced},
		"unread twin":   {busy, short, spaced},
		"idle target":   {idle, busy, spaced},
		"idle twin":     {busy, idle, spaced},
	} {
		if _, err := pairsOf(run.target, run.twin, run.scrapes); err == nil {
			t.Errorf("the %s run gave pairs", name)
		}
	}
}
