package guest

import (
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"weak"

	"github.com/tetratelabs/wazero"

	"onceguard.invalid/onceguard/internal/files"
)

const (
	pageBytes       = 1 << 16
	maxPages        = 1 << 16
	maxCacheEntries = 8
)

// Component is a compiled guard. It needs no closing: wazero unmaps its code when it is collected.
type Component struct {
	runtime  wazero.Runtime
	compiled wazero.CompiledModule
	// MemoryBytes caps the memory of each instance.
	MemoryBytes int64
	// IsCached is false if the next process must compile it again.
	IsCached bool
}

type identity struct {
	digest      [sha256.Size]byte
	memoryBytes int64
	cache       string
}

var (
	compiling sync.Mutex
	inUse     = map[identity]weak.Pointer[Component]{}
)

// Compile shares its work with the guards of this process, and through the folder cache, if one is named, with others.
func Compile(component []byte, memoryBytes int64, cache string) (*Component, error) {
	module, err := coreModule(component)
	if err != nil {
		return nil, err
	}
	id := identity{sha256.Sum256(module), memoryBytes, cache}
	compiling.Lock()
	defer compiling.Unlock()
	if known := inUse[id].Value(); known != nil {
		return known, nil
	}
	entry := cacheEntry(cache, id.digest)
	compiled, err := compile(module, memoryBytes, entry)
	if err != nil && entry != "" {
		// The cache is only a short cut. The next start fills a damaged entry again.
		_ = os.RemoveAll(entry)
		compiled, err = compile(module, memoryBytes, "")
	}
	if err != nil {
		return nil, err
	}
	if err := compiled.link(); err != nil {
		return nil, err
	}
	inUse[id] = weak.Make(compiled)
	return compiled, nil
}

func compile(module []byte, memoryBytes int64, entry string) (*Component, error) {
	pages := uint32(min(memoryBytes/pageBytes, maxPages))
	config := wazero.NewRuntimeConfig().WithCloseOnContextDone(true).WithMemoryLimitPages(pages).WithDebugInfoEnabled(false)
	if entry != "" {
		cache, err := wazero.NewCompilationCacheWithDir(entry)
		if err != nil {
			return nil, err
		}
		config = config.WithCompilationCache(cache)
	}
	runtime := wazero.NewRuntimeWithConfig(context.Background(), config)
	compiled, err := runtime.CompileModule(context.Background(), module)
	if err != nil {
		return nil, fmt.Errorf("it cannot be compiled: %w", err)
	}
	return &Component{runtime, compiled, memoryBytes, entry != ""}, nil
}

func (c *Component) link() error {
	for _, function := range c.compiled.ImportedFunctions() {
		if from, _, _ := function.Import(); from != ledgerInterface {
			return fmt.Errorf("it imports %q, and a guard may import nothing but the ledger", from)
		}
	}
	exports := c.compiled.ExportedFunctions()
	for _, name := range []string{realloc, configure, beforeCall, result, timeout, resume, finish, run} {
		if exports[name] == nil {
			return fmt.Errorf("it is not a guard of this version: it does not export `%s`", name)
		}
	}
	return defineLedger(c.runtime)
}

// cacheEntry gives a folder for this module's machine code, or nothing if anybody else could write there.
func cacheEntry(cache string, digest [sha256.Size]byte) string {
	entries := filepath.Join(cache, "wazero-v1")
	if cache == "" || !files.MakePrivateFolder(cache) || !files.MakePrivateFolder(entries) {
		return ""
	}
	entry := filepath.Join(entries, fmt.Sprintf("%x", digest))
	if _, err := os.Stat(entry); err != nil {
		makeRoom(entries)
	}
	if !files.MakePrivateFolder(entry) {
		return ""
	}
	return entry
}

func makeRoom(folder string) {
	entries, _ := os.ReadDir(folder)
	var found []os.FileInfo
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil {
			found = append(found, info)
		}
	}
	slices.SortFunc(found, func(a, b os.FileInfo) int { return b.ModTime().Compare(a.ModTime()) })
	for _, old := range found[min(len(found), maxCacheEntries-1):] {
		_ = os.RemoveAll(filepath.Join(folder, old.Name()))
	}
}
