// What watching a fleet costs, while the fleet pushes at its real pace.

package main

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"net/http"
	"path/filepath"
	"slices"
	"time"
)

const (
	// Of each kind. All the services draw from them, which spares generating every profile.
	pooledProfiles  = 600
	pushesInFlight  = 16
	minutesInPeriod = 30
)

type watcherRun struct {
	services, instances int
	pool                [kindCount][][]byte
	server              server
}

func watcherCost(ctx context.Context, args []string) (err error) {
	r := new(watcherRun)
	flags := flag.NewFlagSet("watcher", flag.ExitOnError)
	bin := binFlag(flags)
	flags.IntVar(&r.services, "services", 100, "how many services")
	flags.IntVar(&r.instances, "instances", 5, "how many instances of each service")
	profiles := flags.String("profiles", "", "capture nothing, and use this `folder`'s gzipped Go profiles, as for fleet")
	before := flags.Int("before", 125, "how many `minutes` of profiles are stored before the watcher starts")
	settle := flags.Int("settle", 15, "how many `minutes` it gets for its first looks")
	length := flags.Int("for", minutesInPeriod, "how many `minutes` are then measured; each service gets a look every 30")
	if parse(flags, args); min(r.services, r.instances, *before, *settle) < 1 || *length < 0 {
		refuse("-services, -instances, -before and -settle must be 1 or more, and -for 0 or more")
	}
	if *bin, err = findBinaries(*bin, serverBinary); err != nil {
		return err
	}
	s := newSession(ctx)
	defer s.close()
	defer func() { err = s.explain(err) }()
	store, err := s.tempFolder()
	if err == nil {
		err = r.fillPool(s, *profiles)
	}
	if err != nil {
		return err
	}
	p, err := serveStore(s, *bin, store, "--no-watcher", "--retention", fmt.Sprintf("%dd", max(3, *before/1440+1)))
	if err != nil {
		return err
	}
	r.server = p.server()
	next := time.Now().Add(-time.Duration(*before) * time.Minute)
	for ; err == nil && time.Since(next) > 0; next = next.Add(time.Minute) {
		err = r.pushMinute(s, next)
	}
	if err == nil {
		err = s.waitFor("the store to catch up", time.Second, 10*time.Minute, func() (bool, error) {
			status, err := p.status()
			return status.Profiles >= *before*r.services*r.instances*int(kindCount), err
		})
	}
	if err != nil {
		return err
	}
	watcher, err := s.listener("watcher", filepath.Join(*bin, serverBinary), "watcher", "--store", store, "--listen", "127.0.0.1:0")
	if err != nil {
		return err
	}
	fmt.Printf("Watching %d services of %d instances\n", r.services, r.instances)
	for i, minutes := range []int{*settle, *length} {
		if err := r.measure(s, watcher, []string{"the first", "the next"}[i], &next, minutes); err != nil {
			return err
		}
	}
	return r.report(s, watcher)
}

func (r *watcherRun) fillPool(s *session, folder string) error {
	recorded, err := recordGo(s, folder, 6)
	if err != nil {
		return err
	}
	from, err := makeTemplates(recorded)
	if err != nil {
		return err
	}
	g := newGenerator(from, 1, 0, 0)
	for k := range kindCount {
		for range pooledProfiles {
			pprof, _ := g.next(k)
			r.pool[k] = append(r.pool[k], slices.Clone(pprof))
		}
	}
	return nil
}

// pushMinute sends each instance's profiles. Every service is deployed once a day, each at its own time.
func (r *watcherRun) pushMinute(ctx context.Context, minute time.Time) error {
	return inParallel(ctx, pushesInFlight, r.services*r.instances, func(ctx context.Context, job int) error {
		service, instance := job/r.instances, job%r.instances
		random := rand.New(rand.NewPCG(uint64(minute.Unix()), uint64(job)))
		day := (minute.Unix() + int64(service*86400/r.services)) / 86400
		for k := range kindCount {
			pprof := reopen(slices.Clone(r.pool[k][random.IntN(pooledProfiles)])).end(message{}.integer(timeField, minute.UnixNano()))
			err := r.server.push(ctx, entry{Service: service, Instance: instance, Kind: k}, pprof, [2]string{"version", fmt.Sprint(day)})
			if err != nil {
				return err
			}
		}
		return nil
	})
}

func (r *watcherRun) measure(s *session, watcher *child, which string, next *time.Time, minutes int) error {
	start, err := readCPU(watcher.pid)
	if err != nil || minutes == 0 {
		return err
	}
	looksBefore, err := sumOf(s, []*child{watcher}, "watcher_looks")
	for ; err == nil && time.Since(start.time) < time.Duration(minutes)*time.Minute; *next = next.Add(time.Minute) {
		if err = r.pushMinute(s, *next); err == nil {
			err = s.sleepUntil(next.Add(time.Minute))
		}
	}
	if err != nil {
		return err
	}
	end, err := readCPU(watcher.pid)
	if err != nil {
		return err
	}
	looks, err := sumOf(s, []*child{watcher}, "watcher_looks")
	result(fmt.Sprintf("%s %.0f minutes", which, end.time.Sub(start.time).Minutes()), "%.2f%% of a core, %.1f s in all, %.0f routine looks",
		100*end.coresSince(start), end.seconds-start.seconds, looks-looksBefore)
	return err
}

func (r *watcherRun) report(ctx context.Context, watcher *child) error {
	var kept struct{ Findings, Deploys []struct{ Summary string } }
	for _, route := range []string{"findings", "deploys"} {
		if _, err := r.server.api(ctx, http.MethodGet, route, "", &kept); err != nil {
			return err
		}
	}
	result("deploys judged", "%d", len(kept.Deploys))
	result("findings, all of them false", "%d %v", len(kept.Findings), kept.Findings)
	peak, err := peakResidentBytes(watcher.pid)
	if err != nil {
		return err
	}
	result("peak memory", "%.0f MB", peak/megabyte)
	for _, from := range []string{"1d", "1d", "1h"} {
		took, err := r.server.api(ctx, http.MethodGet, "overview?from="+from, "", &struct{}{})
		if err != nil {
			return err
		}
		result("the front page's last "+from, "%.2f s", took.Seconds())
	}
	failures, err := sumOf(ctx, []*child{watcher}, "watcher_failures")
	if err != nil {
		return err
	}
	return expect("the number of the watcher's failures", int64(failures), 0)
}
