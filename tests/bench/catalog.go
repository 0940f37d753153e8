// Reads a store's catalog, since the status does not say which hours are sealed.

package main

import (
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// An hour is sealed no sooner than this after its end.
const sealDelay = 5 * time.Minute

type block struct {
	ID     string
	Oldest time.Time
	Sealed bool
}

// sealedBy tells whether every hour that had closed by a moment is sealed.
func sealedBy(store string, moment time.Time) (bool, error) {
	blocks, err := unfiledBlocks(store)
	if errors.Is(err, fs.ErrNotExist) {
		// A snapshot has just replaced a commit.
		return false, nil
	}
	for _, b := range blocks {
		if !b.Sealed && b.Oldest.Truncate(time.Hour).Add(time.Hour+sealDelay).Before(moment) {
			return false, err
		}
	}
	return true, err
}

// unfiledBlocks are those of the catalog's root, which has every fresh one.
func unfiledBlocks(store string) (map[string]block, error) {
	folder := filepath.Join(store, "catalog")
	// By name, so a snapshot follows the last commit that it holds.
	files, err := os.ReadDir(folder)
	if err != nil {
		return nil, err
	}
	var names []string
	for _, file := range files {
		if strings.HasSuffix(file.Name(), ".snapshot.json") {
			names = []string{file.Name()}
		} else if strings.HasSuffix(file.Name(), ".commit.json") {
			names = append(names, file.Name())
		}
	}
	live := map[string]block{}
	for _, name := range names {
		var change struct {
			Blocks, Added  []block
			Removed, Filed []string
		}
		text, err := os.ReadFile(filepath.Join(folder, name))
		if err == nil {
			err = json.Unmarshal(text, &change)
		}
		if err != nil {
			return nil, err
		}
		for _, id := range slices.Concat(change.Removed, change.Filed) {
			delete(live, id)
		}
		for _, b := range slices.Concat(change.Blocks, change.Added) {
			live[b.ID] = b
		}
	}
	return live, nil
}
