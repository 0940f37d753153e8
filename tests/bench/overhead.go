// The throughput that a busy target loses to scraping.

package main

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"net/http"
	"time"
)

const (
	lossGoal    = 0.01
	readingStep = 100 * time.Millisecond
	// Room for the CPU profile, the snapshots, the margins and the shortest flanks.
	shortestInterval = 18 * time.Second
)

type overheadRun struct {
	bin, core string
	pairs     int
	interval  time.Duration
	control   bool
}

func overhead(ctx context.Context, args []string) (err error) {
	var run overheadRun
	flags := flag.NewFlagSet("overhead", flag.ExitOnError)
	bin := binFlag(flags)
	which := flags.String("target", "both", "go, tikv or both")
	tikv := flags.String("tikv", buildTikv, "the TiKV stand-in's `file`, or \"build\"")
	flags.IntVar(&run.pairs, "pairs", 30, "how many scrapes to compare with the time around them")
	flags.DurationVar(&run.interval, "interval", 24*time.Second, "the time from one scrape to the next")
	flags.BoolVar(&run.control, "control", false, "use the same windows with no agent, which should show no loss")
	parse(flags, args)
	switch {
	case *which != "go" && *which != "tikv" && *which != "both":
		refuse("-target must be go, tikv or both")
	case run.pairs < 2:
		refuse("-pairs must be 2 or more")
	case run.interval < shortestInterval || run.interval%time.Second != 0:
		refuse(fmt.Sprintf("-interval must be whole seconds, from %v", shortestInterval))
	}
	if !run.control {
		if run.bin, err = findBinaries(*bin); err != nil {
			return err
		}
	}
	var programs []program
	if *which != "tikv" {
		program, err := goProgram()
		if err != nil {
			return err
		}
		programs = append(programs, program)
	}
	if *which != "go" {
		program, err := tikvProgram(ctx, *tikv)
		if err != nil {
			return err
		}
		programs = append(programs, program)
	}
	if run.core, err = reserveCore(ctx); err != nil {
		return err
	}
	for _, program := range programs {
		s := newSession(ctx)
		err := s.explain(run.measure(s, program))
		s.close()
		if err != nil {
			return fmt.Errorf("%s: %w", program.service, err)
		}
	}
	return nil
}

func (run overheadRun) measure(s *session, program program) error {
	busy, err := program.startOn(s, run.core)
	if err != nil {
		return err
	}
	// Started late in a round, the agent would follow its first scrape at once with the second.
	epoch := nextRound(time.Now().Add(warmUp), run.interval)
	counted := rounds{epoch.Add(run.interval), run.interval, run.pairs}
	progress("%s: about %v", program.service, time.Until(counted.start(run.pairs+1)).Round(time.Second))
	if run.control {
		if err := s.sleepUntil(epoch); err != nil {
			return err
		}
		return run.watch(s, program, busy, epoch, func() []span { return run.mockScrapes(time.Since(epoch)) })
	}

	flamelake, err := startServer(s, run.bin)
	if err != nil {
		return err
	}
	tap, err := newTap(busy.url, epoch)
	if err != nil {
		return err
	}
	address, err := s.serve(tap)
	if err != nil {
		return err
	}
	if err := s.sleepUntil(epoch); err != nil {
		return err
	}
	targets := []target{{program.service, address, program.endpoints}}
	seconds := func(d time.Duration) string { return fmt.Sprintf("%.0fs", d.Seconds()) }
	if _, err := flamelake.startAgent(targets, "--interval", seconds(run.interval), "--duration", seconds(cpuDuration)); err != nil {
		return err
	}
	if err := run.watch(s, program, busy, epoch, tap.scrapes); err != nil {
		return err
	}
	return flamelake.confirmStored(targets, counted)
}

// mockScrapes are those that an agent would have begun by now.
func (run overheadRun) mockScrapes(elapsed time.Duration) []span {
	var scrapes []span
	for start := time.Duration(0); start <= elapsed; start += run.interval {
		scrapes = append(scrapes, span{start.Seconds(), (start + cpuDuration).Seconds()})
	}
	return scrapes
}

// watch reads the work counter until every pair is whole, and prints the loss.
func (run overheadRun) watch(s *session, program program, busy *child, epoch time.Time, scrapes func() []span) error {
	cpuBefore, err := readCPU(busy.pid)
	if err != nil {
		return err
	}
	var work series
	wanted := run.pairs + 2
	deadline := epoch.Add(time.Duration(wanted+1) * run.interval)
	// The step is the same in and out of scrapes, so what the readings cost cancels.
	step := time.NewTicker(readingStep)
	defer step.Stop()
	for len(scrapes()) < wanted {
		if now := <-step.C; now.After(deadline) {
			return fmt.Errorf("only %d of %d scrapes were seen", len(scrapes()), wanted)
		}
		done, err := workDone(s, busy.url)
		if err != nil {
			return err
		}
		work = append(work, reading{time.Since(epoch).Seconds(), done})
	}
	cpuAfter, err := readCPU(busy.pid)
	if err != nil {
		return err
	}
	pairs, err := pairsOf(work, scrapes()[:wanted])
	if err != nil {
		return err
	}
	run.report(program.service, pairs, cpuAfter.coresSince(cpuBefore))
	return nil
}

func workDone(ctx context.Context, url string) (float64, error) {
	body, err := fetch(ctx, http.MethodGet, url+countsPath, "")
	if err != nil {
		return 0, err
	}
	var counts struct {
		WorkDone float64 `json:"work_done"`
	}
	err = json.Unmarshal(body, &counts)
	return counts.WorkDone, err
}

func (run overheadRun) report(service string, pairs []pair, cores float64) {
	atDefaults, whileScraped := losses(pairs)
	title, judgement := "Overhead", fmt.Sprintf("goal under %g%%: %s", 100*lossGoal, atDefaults.verdict(lossGoal))
	if run.control {
		title, judgement = "Control with no agent", "holds zero"
		if atDefaults.low > 0 || atDefaults.high < 0 {
			judgement = "DOES NOT HOLD ZERO, as 1 run in 20 will by chance"
		}
	}
	percent := func(e estimate) string {
		return fmt.Sprintf("%.2f%% (95%% interval %.2f%% to %.2f%%)", 100*e.mean, 100*e.low, 100*e.high)
	}
	var lengths []float64
	for _, pair := range pairs {
		lengths = append(lengths, pair.scrape.length())
	}
	fmt.Printf("%s, target %s\n", title, service)
	result("pairs", "%d, one every %v", len(pairs), run.interval)
	result("mean length of a scrape", "%.2f s", mean(lengths))
	// Well under 100%, something else was on the core.
	result("target's use of its core", "%.1f%%", 100*cores)
	result("loss while a scrape runs", "%s", percent(whileScraped))
	result("loss at default settings", "%s; %s", percent(atDefaults), judgement)
}
