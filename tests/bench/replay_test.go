package main

import (
	"fmt"
	"net/http/httptest"
	"strings"
	"testing"
)

func TestReplayAnswersInOrderAndOnlyWhatWasRecorded(t *testing.T) {
	var failure error
	replay := newReplay(&recording{
		replies: map[string][][]byte{"heap": {[]byte("first"), []byte("second")}},
		symbols: map[uint64]string{0x1f: "inner--outer", 0x20: "main"},
	}, func(err error) { failure = err })
	ask := func(method, route, body string) string {
		reply := httptest.NewRecorder()
		replay.ServeHTTP(reply, httptest.NewRequest(method, pprofPath+route, strings.NewReader(body)))
		return fmt.Sprint(reply.Code, " ", reply.Body)
	}
	for _, step := range [][4]string{
		{"GET", "heap", "", "200 first"},
		{"GET", "heap", "", "200 second"},
		{"GET", "heap", "", "200 first"},
		{"GET", "mutex", "", "404 404 page not found\n"},
		{"POST", "symbol", "0x0020+0x1f", "200 0x20 main\n0x1f inner--outer\n"},
	} {
		if got := ask(step[0], step[1], step[2]); got != step[3] || failure != nil {
			t.Errorf("%q gave %q, %v", step, got, failure)
		}
	}
	if ask("POST", "symbol", "0x99"); failure == nil {
		t.Error("an address that was not recorded went unnoticed")
	}
}
