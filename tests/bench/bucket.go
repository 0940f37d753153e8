// What queries take on a large store in a bucket, each from a newly started server.

package main

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"io/fs"
	"maps"
	"math"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"time"
)

const (
	week       = 7 * 24 * time.Hour
	atOnceName = "16 large queries at once"
)

func s3Flags(flags *flag.FlagSet) (minio *string, delay *time.Duration) {
	return flags.String("minio", "minio", "the S3 server's `program`"), flags.Duration("delay", 30*time.Millisecond, "what is added to each request")
}

type bucketRun struct {
	bucket      *s3
	bin, memory string
	// What flamelake-generate stored, by the second at which each profile starts.
	totals map[int64]int64
}

// A scaleQuestion has a route with its parameters, or a statement.
type scaleQuestion struct {
	name, route string
	of          selection
	more        string
}

func bucketCost(ctx context.Context, args []string) (err error) {
	r := new(bucketRun)
	flags := flag.NewFlagSet("bucket", flag.ExitOnError)
	bin := binFlag(flags)
	minio, delay := s3Flags(flags)
	store := flags.String("store", "", "the `folder` that flamelake-generate has written")
	runs := flags.Int("runs", 3, "how many times each question is asked")
	only := flags.String("only", "", "ask only the questions with this `text` in their names")
	workers := flags.Int("workers", 3, "how many workers the last step has")
	length := flags.Duration("spread", 4*time.Hour, "the window of that step's flame graph by line")
	flags.StringVar(&r.memory, "memory", "512MiB", "the servers' flag; this is its default in 1 GiB")
	if parse(flags, args); *store == "" {
		refuse("-store is needed")
	}
	if r.bin, err = findBinaries(*bin, serverBinary); err != nil {
		return err
	}
	s := newSession(ctx)
	defer s.close()
	defer func() { err = s.explain(err) }()
	if r.bucket, err = startS3(s, *minio, *delay); err != nil {
		return err
	}
	if err := r.upload(s, *store); err != nil {
		return err
	}
	questions, err := r.questions(s)
	if err != nil {
		return err
	}
	fmt.Printf("With %v added to each request; the median of %d newly started servers\n", *delay, *runs)
	for _, q := range questions {
		if strings.Contains(q.name, *only) {
			if err := r.measure(s, q, *runs); err != nil {
				return fmt.Errorf("%s: %w", q.name, err)
			}
		}
	}
	if strings.Contains(atOnceName, *only) {
		err = r.allAtOnce(s, questions)
	}
	spread := selection{from: questions[0].of.to.Add(-*length), to: questions[0].of.to}
	for _, count := range []int{0, *workers} {
		if err == nil && strings.Contains("workers", *only) {
			err = r.spread(s, spread, count)
		}
	}
	return err
}

func (r *bucketRun) upload(ctx context.Context, store string) error {
	text, err := os.ReadFile(filepath.Join(store, "totals.json"))
	if err == nil {
		err = json.Unmarshal(text, &r.totals)
	}
	if err != nil {
		return err
	}
	var names []string
	err = fs.WalkDir(os.DirFS(store), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() && strings.Contains(name, "/") {
			names = append(names, name)
		}
		return err
	})
	if err != nil {
		return err
	}
	progress("uploading %d files", len(names))
	return inParallel(ctx, 8, len(names), func(ctx context.Context, i int) error {
		content, err := os.ReadFile(filepath.Join(store, names[i]))
		if err != nil {
			return err
		}
		return r.bucket.put(ctx, "store/"+names[i], content)
	})
}

func (r *bucketRun) start(s *session, role string, flags ...string) (server, error) {
	started, err := s.listener(serverBinary, r.bucket.role(r.bin, role, "store", append(flags, "--memory", r.memory)...)...)
	if err != nil {
		return server{}, err
	}
	return server{started.url, started.pid}, nil
}

// questions are about all that is stored, less some minutes, so that samples are read at the edges.
func (r *bucketRun) questions(ctx context.Context) ([]scaleQuestion, error) {
	s, times := newSession(ctx), slices.Sorted(maps.Keys(r.totals))
	defer s.close()
	all := selection{from: time.Unix(times[0], 0), to: time.Unix(times[len(times)-1], 0).Add(-17 * time.Minute)}
	// History answers in whole hours.
	if all.to.Sub(all.from) < week {
		all.from = all.from.Add(17 * time.Minute)
	}
	began := time.Now()
	query, err := r.start(s, "query")
	if err != nil {
		return nil, err
	}
	result("starting a query server", "%d ms, %v", time.Since(began).Milliseconds(), r.bucket.requests())
	top, _, err := query.view(s, "top", "cpu", all, "&limit=3")
	if err != nil {
		return nil, err
	}
	hottest := top.Rows[0].Function
	pattern := url.QueryEscape("^" + regexp.QuoteMeta(hottest) + "$")
	base := func(from, to time.Time) string { return "&base_from=" + timestamp(from) + "&base_to=" + timestamp(to) }
	later := selection{from: all.from.Add(all.to.Sub(all.from) / 2).Truncate(time.Hour), to: all.to}
	if all.to.Sub(all.from) > week {
		later.from = later.from.Truncate(24 * time.Hour)
	}
	halves := base(all.from, later.from)
	questions := []scaleQuestion{
		{"flame graph", "flamegraph", all, ""},
		{"top", "top", all, ""},
		{"diff of the halves", "diff-flamegraph", later, halves},
		{"series by version", "series", all, "&group_by=version"},
		{"changes between the halves", "changes", later, halves},
		{"inverted flame graph", "flamegraph", all, "&invert=true"},
		{"focused flame graph", "flamegraph", all, "&focus=" + pattern},
		{"flame graph with hidden frames", "flamegraph", all, "&hide=%5Eruntime"},
		{"one function's lines", "top", all, "&by=line&function=" + url.QueryEscape(hottest)},
		{"SQL: top functions", "sql", all, "SELECT function, sum(self) AS self FROM functions WHERE type = 'cpu' GROUP BY 1 ORDER BY 2 DESC LIMIT 20"},
		{"SQL: one function by hour", "sql", all, "SELECT time, sum(total) FROM functions WHERE type = 'cpu' AND function = '" + strings.ReplaceAll(hottest, "'", "''") + "' GROUP BY 1 ORDER BY 1"},
	}
	if now := (selection{from: all.to.Add(-week).Truncate(time.Hour), to: all.to}); all.from.Before(now.from.Add(-52 * week)) {
		then := base(now.from.Add(-52*week), now.to.Add(-52*week))
		questions = append(questions, scaleQuestion{"diff with a year ago", "diff-flamegraph", now, then}, scaleQuestion{"changes since a year ago", "changes", now, then})
	}
	return questions, nil
}

// ask checks the total, where the reply has that of the whole window.
func (r *bucketRun) ask(ctx context.Context, s server, q scaleQuestion) (time.Duration, error) {
	if q.route == "sql" {
		var rows []any
		return s.api(ctx, http.MethodPost, "sql?format=json", q.more, &rows)
	}
	reply, took, err := s.view(ctx, q.route, "cpu", q.of, q.more)
	if err != nil || strings.Contains(q.more, "&base_") || strings.Contains(q.more, "&focus") || strings.Contains(q.more, "&by=line") {
		return took, err
	}
	var want int64
	for second, total := range r.totals {
		if second >= q.of.from.Unix() && second < q.of.to.Unix() {
			want += total
		}
	}
	return took, expect("the total", reply.Summary.Total, want)
}

func (r *bucketRun) measure(ctx context.Context, q scaleQuestion, runs int) error {
	var first, second []float64
	var peak float64
	var requests map[string]int
	run := func() error {
		s := newSession(ctx)
		defer s.close()
		query, err := r.start(s, "query")
		if err != nil {
			return err
		}
		r.bucket.requests()
		cold, err := r.ask(s, query, q)
		if err != nil {
			return s.explain(err)
		}
		requests = r.bucket.requests()
		warm, err := r.ask(s, query, q)
		if err != nil {
			return s.explain(err)
		}
		first, second = append(first, cold.Seconds()), append(second, warm.Seconds())
		bytes, err := peakResidentBytes(query.pid)
		peak = math.Max(peak, bytes)
		return err
	}
	for range runs {
		if err := run(); err != nil {
			return err
		}
	}
	result(q.name, "%.2f s, then %.2f s; %d GETs; %.0f MB", median(first), median(second), requests["GET"], peak/1e6)
	return nil
}

// allAtOnce asks sixteen questions, of which the flame graphs by line need every sample.
func (r *bucketRun) allAtOnce(ctx context.Context, questions []scaleQuestion) error {
	const count = 16
	s, began := newSession(ctx), time.Now()
	defer s.close()
	query, err := r.start(s, "query")
	if err != nil {
		return err
	}
	byLine := scaleQuestion{route: "flamegraph", of: questions[0].of, more: "&by=line"}
	largest := []scaleQuestion{byLine, questions[2], questions[4], questions[5]}
	var refused atomic.Int32
	err = inParallel(s, count, count, func(ctx context.Context, i int) error {
		_, err := r.ask(ctx, query, largest[i%len(largest)])
		if err != nil && strings.Contains(err.Error(), "raise --memory") {
			refused.Add(1)
			return nil
		}
		return err
	})
	if err != nil {
		return s.explain(err)
	}
	peak, err := peakResidentBytes(query.pid)
	result(atOnceName, "%.1f s, %d refused; %.0f MB", time.Since(began).Seconds(), refused.Load(), peak/1e6)
	return err
}

// spread gives the CPU time of each process for a flame graph that needs samples.
func (r *bucketRun) spread(ctx context.Context, of selection, workers int) error {
	s := newSession(ctx)
	defer s.close()
	flags, servers := []string{"--worker-token", "the-benchmarks-own-token", "--spread-above", "0"}, make([]server, 1+workers)
	var err error
	for i := 1; i <= workers && err == nil; i++ {
		servers[i], err = r.start(s, "worker", flags[:2:2]...)
		flags = append(flags, "--worker", servers[i].url)
	}
	if err == nil {
		servers[0], err = r.start(s, "query", flags...)
	}
	if err == nil {
		// For the workers to be found.
		err = s.sleepUntil(time.Now().Add(2 * time.Second))
	}
	before := make([]cpuReading, len(servers))
	for i := 0; i < len(servers) && err == nil; i++ {
		before[i], err = readCPU(servers[i].pid)
	}
	if err == nil {
		_, err = r.ask(s, servers[0], scaleQuestion{route: "flamegraph", of: of, more: "&by=line"})
	}
	var seconds []string
	for i := 0; i < len(servers) && err == nil; i++ {
		var used cpuReading
		used, err = readCPU(servers[i].pid)
		seconds = append(seconds, fmt.Sprintf("%.2f s", used.seconds-before[i].seconds))
	}
	if err == nil {
		result(fmt.Sprintf("CPU with %d workers", workers), "%s on the query server, %v on the workers", seconds[0], seconds[1:])
	}
	return s.explain(err)
}
