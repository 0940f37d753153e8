package main

import (
	"math"
	"testing"
)

func near(t *testing.T, what string, got, want, tolerance float64) {
	t.Helper()
	if !(math.Abs(got-want) <= tolerance) {
		t.Errorf("%s is %g, not %g", what, got, want)
	}
}

func TestIntervalFollowsStudent(t *testing.T) {
	got := estimateMean([]float64{1, 2, 3, 4, 5})
	near(t, "the low end", got.low, 1.037, 0.001)
	near(t, "the high end", got.high, 4.963, 0.001)
	for freedom, want := range map[int]float64{1: 12.706, 7: 2.3646, 29: 2.0452, 1000: 1.9623} {
		near(t, "t", studentT(freedom), want, 0.001)
	}
}

func TestGoalIsMetOnlyByTheWholeInterval(t *testing.T) {
	for interval, want := range map[estimate]string{
		{0.5, 0.1, 0.9}:  "met",
		{0.5, -0.1, 1.1}: "NOT RESOLVED",
		{1.5, 1.1, 1.9}:  "MISSED",
	} {
		if got := interval.verdict(1); got != want {
			t.Errorf("%v is %s, not %s", interval, got, want)
		}
	}
}
