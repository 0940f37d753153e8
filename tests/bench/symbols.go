// How much longer a day's flame graph takes when its profiles hold addresses, and symbols name them.

package main

import (
	"bytes"
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"math/rand/v2"
	"net/http"
	"path/filepath"
	"slices"
	"time"

	"github.com/google/pprof/profile"
)

const (
	symbolizedGoal = 1.5
	symbolsDay     = 24 * time.Hour
	// Of the samples, which get another leaf so that new stacks keep appearing.
	swappedShare = 0.1
)

type symbolsRun struct {
	bin                      string
	instances, samples, runs int
	template                 *profile.Profile
	start                    time.Time
}

func symbolsCost(ctx context.Context, args []string) (err error) {
	run := symbolsRun{start: time.Now().Truncate(time.Hour).Add(-symbolsDay - time.Hour)}
	flags := flag.NewFlagSet("symbols", flag.ExitOnError)
	bin := binFlag(flags)
	flags.IntVar(&run.instances, "instances", 3, "how many instances send a profile each minute")
	flags.IntVar(&run.samples, "samples", 300, "the samples in each profile")
	flags.IntVar(&run.runs, "runs", 9, "how often each graph is timed")
	parse(flags, args)
	if min(run.instances, run.samples, run.runs) < 1 {
		refuse("-instances, -samples and -runs must be 1 or more")
	}
	if run.bin, err = findBinaries(*bin, serverBinary); err != nil {
		return err
	}
	program, err := goProgram()
	if err != nil {
		return err
	}
	program.endpoints = []endpoint{heapEndpoint, cpuEndpoint}
	recorded, err := record(ctx, program, 1)
	if err != nil {
		return err
	}
	if run.template, err = profile.ParseData(recorded.replies[cpuEndpoint.name][0]); err != nil {
		return err
	}
	s := newSession(ctx)
	defer s.close()
	return s.explain(run.measure(s, program.argv[0]))
}

func (run symbolsRun) measure(s *session, binary string) error {
	// Not every Go gives a binary a GNU build id, so a first upload tells an id that it has.
	scratch, err := startServer(s, run.bin)
	if err != nil {
		return err
	}
	id, err := run.upload(scratch, binary)
	if err != nil {
		return err
	}
	named, err := run.fill(s, run.template)
	if err != nil {
		return err
	}
	symbolized, err := run.fill(s, withoutNames(run.template, id))
	if err != nil {
		return err
	}
	if _, err := run.upload(symbolized, binary); err != nil {
		return err
	}
	fmt.Printf("A day's flame graph, %d instances with %d samples a minute\n", run.instances, run.samples)
	_, took, err := symbolized.server().view(s, "flamegraph", "cpu", run.window(0), "")
	if err != nil {
		return err
	}
	result("first graph after the upload", "%.0f ms", 1000*took.Seconds())
	uploaded := time.Now()
	if err := settle(symbolized); err != nil {
		return err
	}
	result("the day is rolled up again", "within %.0f s", time.Since(uploaded).Seconds())
	return run.compare(s, named, symbolized)
}

func (run symbolsRun) compare(s *session, named, symbolized *product) error {
	var milliseconds [2][]float64
	for index := 1; index <= run.runs; index++ {
		var replies [2]apiReply
		for side, p := range []*product{named, symbolized} {
			reply, took, err := p.server().view(s, "flamegraph", "cpu", run.window(index), "")
			if err != nil {
				return err
			}
			replies[side], milliseconds[side] = reply, append(milliseconds[side], 1000*took.Seconds())
		}
		if err := expect("the symbolized total", replies[1].Summary.Total, replies[0].Summary.Total); err != nil {
			return err
		}
	}
	var missing struct{ Binaries []json.RawMessage }
	if _, err := symbolized.server().api(s, http.MethodGet, "unnamed?type=cpu", "", &missing); err != nil {
		return err
	}
	ratio := median(milliseconds[1]) / median(milliseconds[0])
	result("named", "%.1f ms, the median of %.0f", median(milliseconds[0]), milliseconds[0])
	result("symbolized", "%.1f ms, the median of %.0f", median(milliseconds[1]), milliseconds[1])
	result("ratio", "%.2f; goal under %g: %s", ratio, symbolizedGoal, verdict(ratio, symbolizedGoal))
	return expect("the number of binaries without names", int64(len(missing.Binaries)), 0)
}

// window has other edges for each index, and none is at a whole hour.
func (run symbolsRun) window(index int) selection {
	shift := time.Duration(index*7%59+1) * time.Minute
	return selection{from: run.start.Add(shift), to: run.start.Add(symbolsDay - time.Hour + shift)}
}

func (run symbolsRun) upload(p *product, binary string) (id string, _ error) {
	output, err := command(p.session, filepath.Join(p.bin, serverBinary), "symbols", "upload", binary, "--server", p.serverURL, "--format", "json").Output()
	var reply struct {
		Binaries []struct{ Stored struct{ IDs []string } }
	}
	if err == nil {
		err = json.Unmarshal(output, &reply)
	}
	if err != nil || len(reply.Binaries) != 1 || len(reply.Binaries[0].Stored.IDs) == 0 {
		return "", fmt.Errorf("cannot upload %s: %v %s", binary, err, output)
	}
	return reply.Binaries[0].Stored.IDs[0], nil
}

// withoutNames leaves the names of what lies outside the program, which no upload would bring back.
func withoutNames(named *profile.Profile, id string) *profile.Profile {
	bare := named.Copy()
	program := bare.Mapping[0]
	program.BuildID, program.HasFunctions = id, false
	for _, location := range bare.Location {
		if location.Mapping == program {
			location.Line = nil
		}
	}
	bare.Function = slices.DeleteFunc(bare.Function, func(function *profile.Function) bool {
		return !slices.ContainsFunc(bare.Location, func(location *profile.Location) bool {
			return slices.ContainsFunc(location.Line, func(line profile.Line) bool { return line.Function == function })
		})
	})
	return bare
}

// fill starts a server and gives it the day. Every template of the same samples makes the same day.
func (run symbolsRun) fill(s *session, template *profile.Profile) (*product, error) {
	p, err := startServer(s, run.bin)
	if err != nil {
		return nil, err
	}
	minutes := int(symbolsDay / time.Minute)
	progress("pushing %d profiles", minutes*run.instances)
	err = inParallel(s, 256, minutes*run.instances, func(ctx context.Context, job int) error {
		var file bytes.Buffer
		drawn := run.draw(template, uint64(job), run.start.Add(time.Duration(job/run.instances)*time.Minute))
		if err := drawn.WriteUncompressed(&file); err != nil {
			return err
		}
		url := fmt.Sprintf("%s/api/v1/push?service=%s&instance=%s", p.serverURL, serviceName(0), instanceName(job%run.instances))
		_, err := send(ctx, http.MethodPost, url, "application/octet-stream", file.Bytes())
		return err
	})
	if err != nil {
		return nil, err
	}
	return p, settle(p)
}

func (run symbolsRun) draw(template *profile.Profile, seed uint64, at time.Time) *profile.Profile {
	// Writing a profile changes it, so each has its own copy.
	drawn, random := template.Copy(), rand.New(rand.NewPCG(seed, 0))
	all := drawn.Sample
	drawn.Sample, drawn.TimeNanos, drawn.DurationNanos = nil, at.UnixNano(), time.Minute.Nanoseconds()
	for range run.samples {
		stack := slices.Clone(all[random.IntN(len(all))].Location)
		if random.Float64() < swappedShare {
			stack[0] = all[random.IntN(len(all))].Location[0]
		}
		drawn.Sample = append(drawn.Sample, &profile.Sample{Location: stack, Value: []int64{1, drawn.Period}})
	}
	return drawn
}

// settle waits until the server has been idle for longer than the pause between its rounds of upkeep.
func settle(p *product) error {
	const quiet, idleCores = 15 * time.Second, 0.02
	return p.session.waitFor("the server to be idle", 0, backlogTimeout, func() (bool, error) {
		before, err := readCPU(p.serverPID)
		if err != nil {
			return false, err
		}
		if err := p.session.sleepUntil(before.time.Add(quiet)); err != nil {
			return false, err
		}
		after, err := readCPU(p.serverPID)
		return after.coresSince(before) < idleCores, err
	})
}
