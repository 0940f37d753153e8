// The throughput that a busy target loses to scraping. A core's speed wanders by more than that, so
// an unscraped twin shares the core and serves as the reference.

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
	// On half a core, this takes as many samples as the default does on a whole one.
	sharedDuration = 2 * cpuDuration
	// Room for the CPU profile, the snapshots, the margins and the shortest flanks.
	shortestInterval = 36 * time.Second
)

type overheadRun struct {
	bin, core string
	pairs     int
	interval  time.Duration
	control   bool
	sampler   bool
}

func overhead(ctx context.Context, args []string) (err error) {
	var run overheadRun
	flags := flag.NewFlagSet("overhead", flag.ExitOnError)
	bin := binFlag(flags)
	which := flags.String("target", "both", "go, tikv or both")
	tikv := flags.String("tikv", buildTikv, "the TiKV stand-in's `file`, or \"build\"")
	flags.IntVar(&run.pairs, "pairs", 6, "how many scrapes to compare with the time around them")
	flags.DurationVar(&run.interval, "interval", 40*time.Second, "the time from one scrape to the next")
	flags.BoolVar(&run.control, "control", false, "use the same windows with no agent, which should show no loss")
	flags.BoolVar(&run.sampler, "sampler", false, "sample the target with --process, in place of scraping it")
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
		if run.bin, err = findBinaries(*bin, serverBinary, agentBinary); err != nil {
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
	twin, err := program.startOn(s, run.core)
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
		return run.watch(s, program, busy, twin, epoch, func() []span { return run.mockScrapes(time.Since(epoch)) })
	}
	if run.sampler {
		return run.measureSampler(s, program, busy, twin, epoch, counted)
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
	if _, err := flamelake.startAgent(targets, run.schedule()...); err != nil {
		return err
	}
	if err := run.watch(s, program, busy, twin, epoch, tap.scrapes); err != nil {
		return err
	}
	return flamelake.confirmStored(targets, counted)
}

func (run overheadRun) schedule() []string {
	seconds := func(d time.Duration) string { return fmt.Sprintf("%.0fs", d.Seconds()) }
	return []string{"--interval", seconds(run.interval), "--duration", seconds(sharedDuration)}
}

// mockScrapes are those that an agent would have begun by now.
func (run overheadRun) mockScrapes(elapsed time.Duration) []span {
	var scrapes []span
	for start := time.Duration(0); start <= elapsed; start += run.interval {
		scrapes = append(scrapes, span{start.Seconds(), (start + sharedDuration).Seconds()})
	}
	return scrapes
}

// watch reads the work counters until every pair is whole, and prints the loss.
func (run overheadRun) watch(s *session, program program, busy, twin *child, epoch time.Time, scrapes func() []span) error {
	var readings [2]series
	wanted := run.pairs + 2
	deadline := epoch.Add(time.Duration(wanted+1) * run.interval)
	// The step is the same in and out of scrapes, so what the readings cost cancels.
	step := time.NewTicker(readingStep)
	defer step.Stop()
	for len(scrapes()) < wanted {
		if now := <-step.C; now.After(deadline) {
			return fmt.Errorf("only %d of %d scrapes were seen", len(scrapes()), wanted)
		}
		for i, process := range []*child{busy, twin} {
			latest, err := readWork(s, process, epoch)
			if err != nil {
				return err
			}
			readings[i] = append(readings[i], latest)
		}
	}
	pairs, err := pairsOf(readings[0], readings[1], scrapes()[:wanted])
	if err != nil {
		return err
	}
	run.report(program.service, pairs)
	return nil
}

func readWork(ctx context.Context, process *child, epoch time.Time) (reading, error) {
	body, err := fetch(ctx, http.MethodGet, process.url+countsPath, "")
	if err != nil {
		return reading{}, err
	}
	// After the reply, since a request may wait long before the counter is read.
	cpu, err := readCPU(process.pid)
	if err != nil {
		return reading{}, err
	}
	var counts struct {
		WorkDone float64 `json:"work_done"`
	}
	err = json.Unmarshal(body, &counts)
	return reading{cpu.time.Sub(epoch).Seconds(), counts.WorkDone, cpu.seconds}, err
}

func (run overheadRun) report(service string, pairs []pair) {
	atDefaults := loss(pairs)
	title, judgement := "Overhead", fmt.Sprintf("goal under %g%%: %s", 100*lossGoal, atDefaults.verdict(lossGoal))
	if run.control {
		title, judgement = "Control with no agent", "holds zero"
		if atDefaults.low > 0 || atDefaults.high < 0 {
			judgement = "DOES NOT HOLD ZERO, as 1 run in 20 will by chance"
		}
	}
	var lengths, inside, around, lost []float64
	for _, pair := range pairs {
		lengths, lost = append(lengths, pair.scrape.length()), append(lost, pair.lost)
		inside, around = append(inside, pair.shareInside), append(around, pair.shareAround)
	}
	fmt.Printf("%s, target %s\n", title, service)
	result("pairs", "%d, one every %v", len(pairs), run.interval)
	result("mean length of a scrape", "%.2f s", mean(lengths))
	// Well under half, the profile had too few samples and the loss is too low.
	result("target's share of the core", "%.1f%% in scrapes, %.1f%% around them", 100*mean(inside), 100*mean(around))
	result("work lost per scrape", "%.3f s of a whole core, the mean of %.2f", mean(lost), lost)
	result("loss at default settings", "%.2f%% (95%% interval %.2f%% to %.2f%%); %s",
		100*atDefaults.mean, 100*atDefaults.low, 100*atDefaults.high, judgement)
}
