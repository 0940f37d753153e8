package main

import (
	"math/rand/v2"
	"slices"
	"testing"
)

// simulate has 32 scrapes of 10 s, each of which takes a share of the pace. The pace itself
// falls by nearly a third over the run.
func simulate(share, noise float64) (series, []span) {
	random := rand.New(rand.NewPCG(1, 2))
	work := series{{0, 0}}
	var scrapes []span
	for step := range 32 * 240 {
		time := float64(step) / 10
		if step%240 == 0 {
			scrapes = append(scrapes, span{time, time + 10})
		}
		pace := (1000 - 0.4*time) * (1 + noise*random.NormFloat64())
		if step%240 < 100 {
			pace *= 1 - share
		}
		work = append(work, reading{time + 0.1, work[step].work + pace/10})
	}
	return work, scrapes
}

func TestPlantedLossIsRecoveredFromDrift(t *testing.T) {
	for _, planted := range []struct{ share, noise, tolerance float64 }{
		{0.03, 0, 1e-9},
		{0, 0, 1e-9},
		{0.03, 0.05, 0.001},
	} {
		pairs, err := pairsOf(simulate(planted.share, planted.noise))
		if err != nil || len(pairs) != 30 {
			t.Fatalf("%d pairs, %v", len(pairs), err)
		}
		atDefaults, whileScraped := losses(pairs)
		near(t, "the loss at default settings", atDefaults.mean, planted.share/6, planted.tolerance)
		near(t, "the loss while scraped", whileScraped.mean, planted.share, 6*planted.tolerance)
		near(t, "the interval's reach", atDefaults.high-atDefaults.mean, 0, planted.tolerance)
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
	for name, run := range map[string]struct {
		work    series
		scrapes []span
	}{
		"crowded": {series{{0, 0}, {60, 60}}, []span{{0, 10}, {13, 23}, {48, 58}}},
		"unread":  {series{{0, 0}, {36, 36}}, spaced},
		"idle":    {series{{0, 0}, {60, 0}}, spaced},
	} {
		if _, err := pairsOf(run.work, run.scrapes); err == nil {
			t.Errorf("the %s run gave pairs", name)
		}
	}
}
