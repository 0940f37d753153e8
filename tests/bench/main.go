// Bench measures what collection costs a busy target, what the agent costs for a fleet, and how
// the server stores and answers a fleet's history. It needs Linux, taskset and two cores.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
	"time"
)

// The agent's default settings.
const (
	defaultInterval = 60 * time.Second
	cpuDuration     = 10 * time.Second
)

const usage = `usage: go run -C tests/bench . overhead|agent|fleet|bucket|ingesters|symbols|watcher|gate [flags]

  overhead  the throughput that a busy target loses to scraping or sampling
  agent     the agent's CPU, memory and size for a fleet
  fleet     the server's ingest, storage and queries for a generated fleet
  bucket    queries of a generated store in S3, with a delay on each request
  ingesters commits, conflicts and requests of ingesters that share a topic and a bucket
  symbols   a day's flame graph from addresses and symbols, against one from names
  watcher   the watcher's CPU and memory, while a fleet pushes at its real pace
  gate      how often diff --fail-over is right on a Go benchmark

-h after any of them lists its flags. Relative paths start at tests/bench.`

func main() {
	commands := map[string]func(context.Context, []string) error{
		"overhead":      overhead,
		"agent":         agentCost,
		"fleet":         fleetCost,
		"bucket":        bucketCost,
		"ingesters":     ingestersCost,
		"symbols":       symbolsCost,
		"watcher":       watcherCost,
		"gate":          gateVerdicts,
		databaseCommand: serveDatabase,
	}
	if len(os.Args) < 2 || commands[os.Args[1]] == nil {
		refuse(usage)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	if err := commands[os.Args[1]](ctx, os.Args[2:]); err != nil {
		if ctx.Err() != nil {
			err = errors.New("interrupted")
		}
		fmt.Fprintln(os.Stderr, "FAILED:", err)
		os.Exit(1)
	}
}

// refuse is only for the time before any child has started.
func refuse(message string) {
	fmt.Fprintln(os.Stderr, message)
	os.Exit(2)
}

func parse(flags *flag.FlagSet, args []string) {
	flags.Parse(args)
	if flags.NArg() > 0 {
		refuse("unexpected argument " + flags.Arg(0))
	}
}

func binFlag(flags *flag.FlagSet) *string {
	target := os.Getenv("CARGO_TARGET_DIR")
	if target == "" {
		target = "../../target"
	}
	return flags.String("bin", filepath.Join(target, "release"), "the `folder` that holds flamelake and flamelake-agent")
}

// progress goes to standard error, which leaves standard output to the results.
func progress(format string, args ...any) {
	fmt.Fprintf(os.Stderr, format+"\n", args...)
}

func result(name, format string, args ...any) {
	fmt.Printf("  %-30s %s\n", name, fmt.Sprintf(format, args...))
}
