package main

import (
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"
)

const (
	microservicePath = "/pd/api/v2/ms/members/"

	clusterID      uint64 = 7300000000000000001
	version               = "v8.5.0"
	gitHash               = "0123456789abcdef0123456789abcdef01234567"
	deployPath            = "/deploy/bin"
	startTimestamp        = 1700000000
)

type object map[string]any

// PD encodes its protobuf messages without their empty fields.
func (o object) withoutEmpty() object {
	for name, value := range o {
		if value == "" || value == 0 {
			delete(o, name)
		}
	}
	return o
}

func members(cluster state, _ *http.Request) (int, any) {
	reply := object{"header": object{"cluster_id": clusterID}}
	var all []object
	for _, m := range cluster.Members {
		entry := object{
			"name":      m.Name,
			"member_id": m.id(),
			// Nothing listens there: a client has no business with the peer port.
			"peer_urls":      []string{"http://127.0.0.1:0"},
			"deploy_path":    deployPath,
			"binary_version": version,
			"git_hash":       gitHash,
		}
		// A member that has joined but never started has no URL.
		if m.URL != "" {
			entry["client_urls"] = []string{m.URL}
		}
		all = append(all, entry.withoutEmpty())
		reply["members"] = all
		if cluster.Leader != "" && m.Name == cluster.Leader {
			reply["leader"], reply["etcd_leader"] = entry, entry
		}
	}
	return http.StatusOK, reply
}

func health(cluster state, _ *http.Request) (int, any) {
	reply := []object{}
	for _, m := range cluster.Members {
		entry := object{"name": m.Name, "member_id": m.id(), "client_urls": nil, "health": m.Healthy}
		if m.URL != "" {
			entry["client_urls"] = []string{m.URL}
		}
		reply = append(reply, entry)
	}
	return http.StatusOK, reply
}

func stores(cluster state, r *http.Request) (int, any) {
	// Only a leader has loaded the stores, and any other member says the same as a new cluster.
	if !cluster.Bootstrapped || cluster.Leader == "" {
		return http.StatusInternalServerError, notBootstrapped
	}
	wanted, err := wantedStates(r.URL.Query()["state"])
	if err != nil {
		return http.StatusInternalServerError, err.Error()
	}
	listed := []object{}
	for _, s := range cluster.Stores {
		if slices.Contains(wanted, s.storedState()) {
			listed = append(listed, describeStore(s))
		}
	}
	return http.StatusOK, object{"count": len(listed), "stores": listed}
}

func wantedStates(asked []string) ([]int, error) {
	if asked == nil {
		return []int{up, offline}, nil
	}
	var wanted []int
	for _, text := range asked {
		number, err := strconv.Atoi(text)
		if err != nil {
			return nil, err
		}
		if number < up || number > tombstone {
			return nil, fmt.Errorf("unknown StoreState: %d", number)
		}
		wanted = append(wanted, number)
	}
	return wanted, nil
}

func describeStore(s store) object {
	if s.StartTimestamp == 0 {
		s.StartTimestamp = startTimestamp
	}
	started, now := time.Unix(s.StartTimestamp, 0), time.Now()
	meta := object{
		"id":              s.ID,
		"address":         s.Address,
		"peer_address":    s.Address,
		"status_address":  s.StatusAddress,
		"state":           s.storedState(),
		"state_name":      s.StateName,
		"version":         s.Version,
		"git_hash":        gitHash,
		"deploy_path":     deployPath,
		"start_timestamp": s.StartTimestamp,
		"last_heartbeat":  now.UnixNano(),
		// Serving, Removing and Removed follow Preparing, which is zero.
		"node_state": s.storedState() + 1,
	}
	if s.Engine != "" {
		meta["labels"] = []object{{"key": "engine", "value": s.Engine}}
	}
	status := object{
		"capacity": "100GiB", "available": "90GiB", "used_size": "1GiB",
		"leader_count": 0, "leader_weight": 1, "leader_score": 0, "leader_size": 0,
		"region_count": 0, "region_weight": 1, "region_score": 0, "region_size": 0,
		"start_ts": started, "last_heartbeat_ts": now, "uptime": now.Sub(started).String(),
	}
	return object{"store": meta.withoutEmpty(), "status": status}
}

func microservices(cluster state, r *http.Request) (int, any) {
	if cluster.TSO == nil && cluster.Scheduling == nil {
		return http.StatusNotFound, "not support micro service"
	}
	service := strings.TrimPrefix(r.URL.Path, microservicePath)
	urls, known := map[string][]string{"tso": cluster.TSO, "scheduling": cluster.Scheduling}[service]
	if !known {
		return http.StatusInternalServerError, "unknown service name " + service
	}
	// With no members PD answers null, not [].
	var reply []object
	for i, url := range urls {
		reply = append(reply, object{
			"name":            fmt.Sprintf("%s-%d", service, i+1),
			"service-addr":    url,
			"version":         version,
			"git-hash":        gitHash,
			"deploy-path":     deployPath,
			"start-timestamp": startTimestamp,
		})
	}
	return http.StatusOK, reply
}
