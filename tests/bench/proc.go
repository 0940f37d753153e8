// What Linux knows about a process.

package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"syscall"
	"time"
	"unsafe"
)

// A cpuReading is the user and system time of all of a process's threads.
type cpuReading struct {
	time    time.Time
	seconds float64
}

// readCPU asks the process's CPU clock, since /proc rounds to 10 ms.
func readCPU(pid int) (cpuReading, error) {
	clock := ^pid<<3 | 2 // As clock_getcpuclockid makes it.
	var used syscall.Timespec
	if _, _, errno := syscall.Syscall(syscall.SYS_CLOCK_GETTIME, uintptr(clock), uintptr(unsafe.Pointer(&used)), 0); errno != 0 {
		return cpuReading{}, fmt.Errorf("cannot read the CPU time of process %d: %w", pid, errno)
	}
	return cpuReading{time.Now(), time.Duration(used.Nano()).Seconds()}, nil
}

func (r cpuReading) coresSince(earlier cpuReading) float64 {
	return (r.seconds - earlier.seconds) / r.time.Sub(earlier.time).Seconds()
}

func statusField(pid int, name string) (string, error) {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	if err != nil {
		return "", err
	}
	_, rest, found := strings.Cut(string(status), "\n"+name+":")
	if !found {
		return "", fmt.Errorf("process %d has no %s", pid, name)
	}
	return strings.Fields(rest)[0], nil
}

func peakResidentBytes(pid int) (float64, error) {
	field, err := statusField(pid, "VmHWM")
	if err != nil {
		return 0, err
	}
	kibibytes, err := strconv.ParseFloat(field, 64)
	return kibibytes * 1024, err
}

// allowedCores expands a list such as 0-3,8.
func allowedCores() ([]string, error) {
	list, err := statusField(os.Getpid(), "Cpus_allowed_list")
	if err != nil {
		return nil, err
	}
	var cores []string
	for _, part := range strings.Split(list, ",") {
		var first, last int
		if read, _ := fmt.Sscanf(part, "%d-%d", &first, &last); read < 2 {
			last = first
		}
		for core := first; core <= last; core++ {
			cores = append(cores, strconv.Itoa(core))
		}
	}
	return cores, nil
}

// reserveCore moves this process, and so its later children, off the core that it returns.
func reserveCore(ctx context.Context) (string, error) {
	cores, err := allowedCores()
	if err != nil {
		return "", err
	}
	if len(cores) < 2 {
		return "", errors.New("it takes two cores to keep the target apart from the agent")
	}
	last := len(cores) - 1
	others := strings.Join(cores[:last], ",")
	if err := command(ctx, "taskset", "-a", "-c", "-p", others, strconv.Itoa(os.Getpid())).Run(); err != nil {
		return "", fmt.Errorf("taskset: %w", err)
	}
	return cores[last], nil
}
