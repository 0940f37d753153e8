// The two programs that are profiled.

package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"
)

const (
	// Given to -tikv in place of a file.
	buildTikv    = "build"
	tikvManifest = "../programs/tikv/Cargo.toml"
	// Both programs answer here with JSON that holds work_done.
	countsPath = "/stand-in/counts"
	// Until the heap has its steady size, and its profile thousands of stacks.
	warmUp = 15 * time.Second
)

type program struct {
	service   string
	argv      []string
	endpoints []endpoint
}

func goProgram() (program, error) {
	self, err := os.Executable()
	return program{"go", []string{self, databaseCommand}, goEndpoints}, err
}

func tikvProgram(ctx context.Context, file string) (program, error) {
	var err error
	if file == buildTikv {
		file, err = cargoBuild(ctx, tikvManifest)
	} else {
		_, err = os.Stat(file)
	}
	if err == nil {
		file, err = filepath.Abs(file)
	}
	return program{"tikv", []string{file, "--cpu-percent", "100"}, tikvEndpoints}, err
}

// cargoBuild asks Cargo where the binary is, since its configuration can move the target folder.
func cargoBuild(ctx context.Context, manifest string) (string, error) {
	output, err := command(ctx, "cargo", "build", "--release", "--manifest-path", manifest, "--locked",
		"--message-format", "json-render-diagnostics").Output()
	if err != nil {
		return "", fmt.Errorf("cannot build %s: %w", manifest, err)
	}
	for _, line := range bytes.Split(output, []byte("\n")) {
		var message struct{ Executable string }
		if json.Unmarshal(line, &message) == nil && message.Executable != "" {
			return message.Executable, nil
		}
	}
	return "", errors.New("cargo built no binary from " + manifest)
}

func (p program) startOn(s *session, core string) (*child, error) {
	return s.listener(p.service, append([]string{"taskset", "-c", core}, p.argv...)...)
}
