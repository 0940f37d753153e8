// What the sampler costs its target, by the method of overhead.go, and what it costs the agent.

package main

import (
	"fmt"
	"os"
	"strconv"
	"time"
)

// Of a core, for each busy core that is sampled.
const samplerGoal = 0.01

func (run overheadRun) measureSampler(s *session, program program, busy, twin *child, epoch time.Time, counted rounds) error {
	flamelake, err := startServer(s, run.bin)
	if err != nil {
		return err
	}
	if err := s.sleepUntil(epoch); err != nil {
		return err
	}
	pid := strconv.Itoa(busy.pid)
	agent, err := flamelake.startAgent(nil, append(run.schedule(), "--process", program.service+"="+pid)...)
	if err != nil {
		return err
	}
	// The first round also reads the binaries, so the agent is measured from the second.
	var agentCPU, targetCPU []cpuReading
	var readError error
	scrapes := func() []span {
		if next := len(agentCPU); readError == nil && time.Now().After(counted.start(next)) {
			var ours, its cpuReading
			if ours, readError = readCPU(agent.pid); readError == nil {
				its, readError = readCPU(busy.pid)
			}
			agentCPU, targetCPU = append(agentCPU, ours), append(targetCPU, its)
		}
		return run.mockScrapes(time.Since(epoch))
	}
	if err := run.watch(s, program, busy, twin, epoch, scrapes); err != nil {
		return err
	}
	peak, err := peakResidentBytes(agent.pid)
	if readError != nil || err != nil {
		return fmt.Errorf("cannot measure the agent: %v, %v", readError, err)
	}
	last := len(agentCPU) - 1
	sampledCores := targetCPU[last].coresSince(targetCPU[0]) * sharedDuration.Seconds() / run.interval.Seconds()
	whileSampling := agentCPU[last].coresSince(agentCPU[0]) / sampledCores
	result("agent, if it always sampled", "%.2f%% of a core for each busy core; goal under %g%%: %s",
		100*whileSampling, 100*samplerGoal, verdict(whileSampling, samplerGoal))
	result("agent at default settings", "%.2f%% of a core for each busy core", 100*whileSampling*cpuDuration.Seconds()/defaultInterval.Seconds())
	result("agent's peak memory", "%.0f MB", peak/megabyte)

	host, err := os.Hostname()
	if err != nil {
		return err
	}
	return flamelake.confirmStored([]target{{program.service, host + ":" + pid, []endpoint{cpuEndpoint}}}, counted)
}
