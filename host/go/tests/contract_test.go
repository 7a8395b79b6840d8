package tests

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"go/ast"
	"go/doc"
	"go/parser"
	"go/token"
	"go/types"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"onceguard.invalid/onceguard/internal/ledger"
	"onceguard.invalid/onceguard/sqlite"
)

func tellAll(t *testing.T, empty func(*testing.T) ledger.Ledger) {
	folder, count := os.DirFS(contract+"/transcripts"), 0
	check(fs.WalkDir(folder, ".", func(path string, _ fs.DirEntry, err error) error {
		if strings.HasSuffix(path, ".txt") {
			count++
			t.Run(path, func(t *testing.T) {
				if err := tell(string(must(fs.ReadFile(folder, path))), empty(t), true); err != nil {
					t.Fatal(err)
				}
			})
		}
		return err
	}))
	if count < 100 {
		t.Fatalf("found only %d transcripts", count)
	}
}

func TestTranscriptsOnSQLite(t *testing.T) {
	t.Parallel()
	tellAll(t, func(t *testing.T) ledger.Ledger { return openFile(t, sqlite.InMemory) })
}

func TestTranscriptsOnPostgres(t *testing.T) {
	t.Parallel()
	database := newDatabase()
	shared := openURL(t, database.url()+"&sslmode=disable")
	tellAll(t, func(*testing.T) ledger.Ledger {
		emptying := must(shared.Begin())
		for _, row := range must(emptying.Scan("", "", 1<<20)) {
			check(emptying.Put(row.Key, nil))
		}
		check(emptying.Commit(false))
		return shared
	})
}

func TestAnotherKeyNoticeStepOrCountFailsATranscript(t *testing.T) {
	story := read(contract + "/transcripts/cases/late-landing.txt")
	for right, wrong := range map[string]string{
		`"key":"`: `"key":"x`, "notice onceguard:": "notice guard:", "=> reply joined": "=> send", "effects send_message 1": "effects send_message 2",
	} {
		if tell(strings.Replace(story, right, wrong, 1), openFile(t, sqlite.InMemory), true) == nil {
			t.Errorf("%s passed", wrong)
		}
	}
}

func TestTheLedgersOfTheFirstReleaseAreCarriedOn(t *testing.T) {
	t.Parallel()
	configure := "transcript 1\n| " + strings.ReplaceAll(read(fixtures+"/policy.toml"), "\n", "\n| ") + "\nconfigure policy"
	sequel := strings.Replace(read(fixtures+"/sequel.txt"), "transcript 1", configure, 1)
	path, database := newPath(t), newDatabase()
	check(os.WriteFile(path, []byte(read(fixtures+"/ledger.db")), 0o600))
	database.sql(fmt.Sprintf(`\i '%s'`, must(filepath.Abs(fixtures+"/ledger.sql"))))
	equal(t, tell(sequel, openFile(t, path), false), nil)
	equal(t, tell(sequel, database.open(t), false), nil)
}

func TestTheCopiesAreThoseOfTheRustHost(t *testing.T) {
	for ours, theirs := range map[string]string{"guard.wasm": "guard.wasm", "postgres/schema.sql": "src/ledger/postgres/schema.sql"} {
		if sha256.Sum256([]byte(read("../"+ours))) != sha256.Sum256([]byte(read("../../rust/"+theirs))) {
			t.Errorf("copy host/rust/%s to host/go/%s", theirs, ours)
		}
	}
}

// publicNames gives each function with its signature, since in Go any change to that breaks a caller.
func publicNames(folder string) (names []string) {
	set := token.NewFileSet()
	var files []*ast.File
	for _, path := range must(filepath.Glob(folder + "/*.go")) {
		files = append(files, must(parser.ParseFile(set, path, nil, 0)))
	}
	found := must(doc.NewFromFiles(set, files, folder))
	add := func(words ...string) { names = append(names, found.Name+" "+strings.Join(words, " ")) }
	addAll := func(owner string, functions []*doc.Func, values []*doc.Value) {
		for _, function := range functions {
			results := cmp.Or(function.Decl.Type.Results, new(ast.FieldList))
			for _, parameter := range slices.Concat(function.Decl.Type.Params.List, results.List) {
				parameter.Names = slices.Repeat([]*ast.Ident{ast.NewIdent("_")}, len(parameter.Names))
			}
			signature := strings.NewReplacer("_, ", "_,", "_ ", "").Replace(types.ExprString(function.Decl.Type))
			add(owner+function.Name, signature)
		}
		for _, value := range values {
			for _, name := range value.Names {
				add(name)
			}
		}
	}
	addAll("", found.Funcs, slices.Concat(found.Consts, found.Vars))
	for _, kind := range found.Types {
		add(kind.Name)
		addAll("", kind.Funcs, slices.Concat(kind.Consts, kind.Vars))
		addAll(kind.Name+".", kind.Methods, nil)
		if members, ok := kind.Decl.Specs[0].(*ast.TypeSpec).Type.(*ast.StructType); ok {
			for _, field := range members.Fields.List {
				if len(field.Names) == 0 {
					add(kind.Name, "embeds", types.ExprString(field.Type))
				}
				for _, name := range field.Names {
					add(kind.Name+"."+name.Name, types.ExprString(field.Type))
				}
			}
		}
	}
	return names
}

func TestPublicNames(t *testing.T) {
	const path = contract + "/public-names/go.txt"
	found := slices.Concat(publicNames(".."), publicNames("../sqlite"), publicNames("../postgres"), publicNames("../mcpguard"))
	slices.Sort(found)
	if os.Getenv("REWRITE") == "1" {
		check(os.WriteFile(path, []byte(strings.Join(found, "\n")+"\n"), 0o644))
	}
	pinned := strings.Split(strings.TrimSpace(read(path)), "\n")
	for _, name := range slices.Concat(pinned, found) {
		if !slices.Contains(found, name) {
			t.Errorf("gone, which breaks a promise: %s", name)
		} else if !slices.Contains(pinned, name) {
			t.Errorf("new, which makes a promise: %s; if that is meant, run `REWRITE=1 tests/run go`", name)
		}
	}
}
