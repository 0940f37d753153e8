// Makes one call as Grafana's Pyroscope data source does: Connect, binary protobuf, and Pyroscope's
// generated client. It prints the reply as JSON, or "code: message" on standard error with status 1.
//
//	grafana [-legacy-names] URL METHOD REQUEST_AS_JSON
//
// A user and password in the URL are sent as basic authentication.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"maps"
	"net/http"
	"os"
	"slices"
	"time"

	"connectrpc.com/connect"
	"github.com/grafana/pyroscope/api/gen/proto/go/debuginfo/v1alpha1/debuginfov1alpha1connect"
	"github.com/grafana/pyroscope/api/gen/proto/go/push/v1/pushv1connect"
	"github.com/grafana/pyroscope/api/gen/proto/go/querier/v1/querierv1connect"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
)

var legacyNames = flag.Bool("legacy-names", false, "act as Grafana with pyroscopeUTF8LabelNames off")

type method func(request string, header http.Header) (proto.Message, error)

func unary[In, Out any](call func(context.Context, *connect.Request[In]) (*connect.Response[Out], error)) method {
	return func(text string, header http.Header) (proto.Message, error) {
		request := connect.NewRequest(new(In))
		if err := protojson.Unmarshal([]byte(text), request.Any().(proto.Message)); err != nil {
			return nil, err
		}
		maps.Copy(request.Header(), header)
		response, err := call(context.Background(), request)
		if err != nil {
			return nil, err
		}
		return response.Any().(proto.Message), nil
	}
}

func methods(url string) map[string]method {
	// Grafana's default timeout.
	client := &http.Client{Timeout: 30 * time.Second}
	querier := querierv1connect.NewQuerierServiceClient(client, url)
	debuginfo := debuginfov1alpha1connect.NewDebuginfoServiceClient(client, url)
	return map[string]method{
		"DeleteDebuginfo":        unary(debuginfo.DeleteDebuginfo),
		"ListDebuginfo":          unary(debuginfo.ListDebuginfo),
		"ShouldInitiateUpload":   unary(debuginfo.ShouldInitiateUpload),
		"UploadFinished":         unary(debuginfo.UploadFinished),
		"Diff":                   unary(querier.Diff),
		"GetProfileStats":        unary(querier.GetProfileStats),
		"LabelNames":             unary(querier.LabelNames),
		"LabelValues":            unary(querier.LabelValues),
		"ProfileTypes":           unary(querier.ProfileTypes),
		"Push":                   unary(pushv1connect.NewPusherServiceClient(client, url).Push),
		"SelectHeatmap":          unary(querier.SelectHeatmap),
		"SelectMergeProfile":     unary(querier.SelectMergeProfile),
		"SelectMergeSpanProfile": unary(querier.SelectMergeSpanProfile),
		"SelectMergeStacktraces": unary(querier.SelectMergeStacktraces),
		"SelectSeries":           unary(querier.SelectSeries),
		"Series":                 unary(querier.Series),
	}
}

// The data source asks for dotted label names in these two calls only.
func headers(name string) http.Header {
	if *legacyNames || (name != "LabelNames" && name != "SelectSeries") {
		return nil
	}
	return http.Header{"Accept": {"*/*; allow-utf8-labelnames=true"}}
}

// Status 2 keeps a mistake in a test apart from a refusal by the server.
func misused(format string, args ...any) {
	log.Printf(format, args...)
	os.Exit(2)
}

func main() {
	log.SetFlags(0)
	flag.Parse()
	if flag.NArg() != 3 {
		misused("usage: grafana [-legacy-names] URL METHOD REQUEST_AS_JSON")
	}
	known, name := methods(flag.Arg(0)), flag.Arg(1)
	call, ok := known[name]
	if !ok {
		misused("%q is not one of %v", name, slices.Sorted(maps.Keys(known)))
	}

	reply, err := call(flag.Arg(2), headers(name))
	if failure := new(connect.Error); errors.As(err, &failure) {
		log.Fatalf("%s: %s", failure.Code(), failure.Message())
	} else if err != nil {
		misused("not a %s request: %v", name, err)
	}
	// Zeros and empty lists are printed, so that tests need no defaults. Absent messages stay absent.
	text, err := protojson.MarshalOptions{EmitDefaultValues: true}.Marshal(reply)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%s\n", text)
}
