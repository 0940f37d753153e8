package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"path/filepath"
)

const (
	runsASide      = 5
	gateFailed     = 3
	gateUndecided  = 4
	regressedBuild = "-ldflags=-X bench/workload.regressed=yes"
)

// gateVerdicts counts how often the gate passes an equal build, and fails one that does 20% more work.
func gateVerdicts(ctx context.Context, args []string) error {
	flags := flag.NewFlagSet("gate", flag.ExitOnError)
	bin := binFlag(flags)
	trials := flags.Int("trials", 10, "how often each build is compared with the baseline")
	limit := flags.String("fail-over", "10%", "the gate's `limit`")
	keep := flags.String("keep", "", "leave the runs in this `folder`")
	parse(flags, args)
	s := newSession(ctx)
	defer s.close()
	folder, err := findBinaries(*bin, "flamelake")
	if err != nil {
		return err
	}
	work := *keep
	if work == "" {
		if work, err = s.tempFolder(); err != nil {
			return err
		}
	}
	for build, flag := range map[string]string{"base": "-ldflags=", "equal": "-ldflags=", "slower": regressedBuild} {
		if err := command(ctx, "go", "test", "-c", flag, "-o", filepath.Join(work, build+".test"), "./workload").Run(); err != nil {
			return err
		}
	}
	for _, kind := range []struct {
		name, benchtime string
		hasOutput       bool
	}{{"fixed work", "600x", false}, {"fixed time", "1s", true}} {
		right, undecided := 0, 0
		for trial := range *trials {
			runs := filepath.Join(work, fmt.Sprint(kind.benchtime, "-", trial))
			if err := runInTurn(ctx, work, runs, kind.benchtime, kind.hasOutput); err != nil {
				return err
			}
			for build, expected := range map[string]int{"equal": 0, "slower": gateFailed} {
				gate := command(ctx, filepath.Join(folder, "flamelake"), "diff", "--fail-over", *limit,
					"--base-files", filepath.Join(runs, "base"), "--files", filepath.Join(runs, build))
				report, _ := gate.Output()
				status := gate.ProcessState.ExitCode()
				if status == expected {
					right++
					continue
				}
				if status == gateUndecided {
					undecided++
				}
				progress("%s, trial %d, the %s build: status %d\n%s", kind.name, trial, build, status, report)
			}
		}
		result(kind.name, "%d of %d right, %d undecided", right, 2**trials, undecided)
	}
	return nil
}

func runInTurn(ctx context.Context, programs, runs, benchtime string, hasOutput bool) error {
	for run := range runsASide {
		for _, build := range []string{"base", "equal", "slower"} {
			file := filepath.Join(runs, build, fmt.Sprint(run))
			if err := os.MkdirAll(filepath.Dir(file), 0o755); err != nil {
				return err
			}
			output, err := command(ctx, filepath.Join(programs, build+".test"), "-test.bench=.",
				"-test.benchtime="+benchtime, "-test.cpuprofile="+file+".pprof").Output()
			if err == nil && hasOutput {
				err = os.WriteFile(file+".txt", output, 0o644)
			}
			if err != nil {
				return err
			}
		}
	}
	return nil
}
