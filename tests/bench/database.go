// The Go target: a saturated server with the stacks, garbage and locks of a database.

package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	_ "net/http/pprof"
	"runtime"
	"sync"
	"sync/atomic"
)

const (
	databaseCommand = "go-target"

	workers        = 32
	idleSessions   = 5000
	idleStackKinds = 50
	planCount      = 1000
	shardCount     = 8
	rowsPerShard   = 16_384
	rowBytes       = 384
	// As in TiDB, which leaves the block profile off.
	mutexProfileFraction = 10
)

type shard struct {
	sync.Mutex
	rows [rowsPerShard][]byte
}

type database struct {
	shards [shardCount]shard
	done   atomic.Uint64
}

// An idleSession waits for a client that never speaks.
type idleSession chan struct{}

func (s idleSession) run(*request) { <-s }

func serveDatabase(ctx context.Context, _ []string) error {
	runtime.SetMutexProfileFraction(mutexProfileFraction)
	db, plans := new(database), makePlans(planCount)
	for i := range shardCount * rowsPerShard {
		db.shards[i%shardCount].rows[i/shardCount] = make([]byte, rowBytes)
	}
	for i := range idleSessions {
		idle := &request{plan: plans[i%idleStackKinds], last: make(idleSession)}
		go idle.next().run(idle)
	}
	for worker := range workers {
		go db.work(plans, rand.New(rand.NewPCG(1, uint64(worker))))
	}
	http.HandleFunc(countsPath, func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, "{\"work_done\":%d}\n", db.done.Load())
	})

	s := newSession(ctx)
	defer s.close()
	address, err := s.serve(http.DefaultServeMux)
	if err != nil {
		return err
	}
	fmt.Printf("listening on http://%s\n", address)
	<-s.Done()
	return context.Cause(s)
}

func (db *database) work(plans []plan, random *rand.Rand) {
	for {
		query := &request{plan: plans[random.IntN(len(plans))], key: random.Uint64(), last: db}
		query.next().run(query)
		db.done.Add(1)
		// A server waits for its client here. Without it, a scrape would queue behind whole time slices.
		runtime.Gosched()
	}
}

// run commits a request.
func (db *database) run(r *request) {
	shard := &db.shards[r.key%shardCount]
	shard.Lock()
	defer shard.Unlock()
	row := make([]byte, rowBytes)
	copy(row, r.buffer)
	shard.rows[r.key/shardCount%rowsPerShard] = row
	// On one core, a lock is contended only if its holder gives way, as it would for a write.
	if r.key>>32%16 == 0 {
		runtime.Gosched()
	}
}
