package main

import (
	"testing"
	"time"
)

func TestAuditFindsWhatFailedOrIsMissing(t *testing.T) {
	targets := []target{{"go", "a:1", []endpoint{heapEndpoint}}}
	counted := rounds{nextRound(time.Unix(61, 5), time.Minute), time.Minute, 1}
	row := func(name string, round int64, status string, total float64) storedProfile {
		return storedProfile{slot{"a:1", name, round, time.Minute}, status, "", total}
	}
	level, increase := row("inuse_space", 120, "ok", 9), row("alloc_space", 60, "ok", 0)
	for name, run := range map[string]struct {
		rows            []storedProfile
		failed, missing int
	}{
		"whole":            {[]storedProfile{level, increase, row("goroutines", 60, "not_applicable", 0)}, 0, 0},
		"nothing":          {nil, 0, 2},
		"empty level":      {[]storedProfile{row("inuse_space", 120, "ok", 0), increase}, 0, 1},
		"wrong round":      {[]storedProfile{level, row("alloc_space", 120, "ok", 5)}, 0, 1},
		"an early failure": {[]storedProfile{level, increase, row("cpu", 60, "failed", 0)}, 1, 0},
	} {
		if failed, missing := audit(run.rows, targets, counted); len(failed) != run.failed || len(missing) != run.missing {
			t.Errorf("%s: failed %v, missing %v", name, failed, missing)
		}
	}
}
