package tests

import (
	"context"
	"crypto/ed25519"
	"crypto/sha256"
	"crypto/x509"
	"encoding/binary"
	"encoding/pem"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"onceguard.invalid/onceguard"
)

func sized(parts ...string) string {
	body := strings.Join(parts, "")
	return string(binary.AppendUvarint(nil, uint64(len(body)))) + body
}

func vector(id byte, elements ...string) string {
	return string([]byte{id}) + sized(string([]byte{byte(len(elements))}), strings.Join(elements, ""))
}

// scriptedModule assembles a guard whose `before-call` runs these instructions, and then passes the call.
// Function 0 is the ledger's `put`.
func scriptedModule(instructions string) string {
	const hooks, i32 = "onceguard:guard/hooks@0.1.0#", "\x7f"
	const settings = `{"fallback":"Broken.","max-value-bytes":64}`
	signature := func(parameters, results string) string { return "\x60" + sized(parameters) + sized(results) }
	exports := []string{sized("memory") + "\x02\x00", sized("cabi_realloc") + "\x00\x01", sized(hooks+"configure") + "\x00\x02"}
	for _, name := range []string{hooks + "before-call", hooks + "after-result", hooks + "on-timeout", hooks + "resume", hooks + "finish", "onceguard:guard/review@0.1.0#run"} {
		exports = append(exports, sized(name)+"\x00\x03")
	}
	return "\x00asm\x01\x00\x00\x00" +
		vector(1, signature(strings.Repeat(i32, 5), ""), signature(strings.Repeat(i32, 4), i32), signature(strings.Repeat(i32, 14)+"\x7e", i32)) +
		vector(2, sized("onceguard:guard/ledger@0.1.0")+sized("put")+"\x00\x00") +
		vector(3, "\x01", "\x01", "\x02") + vector(5, "\x00\x01") + vector(7, exports...) +
		// Every argument goes to address 1024, and every answer is at address 0.
		vector(10, sized("\x00\x41\x80\x08\x0b"), sized("\x00\x41\x00\x0b"), sized("\x00", instructions, "\x41\x00\x0b")) +
		vector(11, "\x00\x41\x00\x0b"+sized("\x00\x00\x00\x00\x0c\x00\x00\x00", string([]byte{byte(len(settings)), 0, 0, 0}), settings))
}

func componentOf(modules ...string) string {
	component := "\x00asm\x0d\x00\x01\x00"
	for _, module := range modules {
		component += "\x01" + sized(module)
	}
	return component
}

func scripted(instructions string) onceguard.Source {
	return onceguard.Embedded("scripted.wasm", componentOf(scriptedModule(instructions)))
}

func TestARunawayGuestIsStoppedAndNothingIsSent(t *testing.T) {
	loop := func(body string) string { return "\x03\x40" + body + "\x0c\x00\x0b" }
	put := func(keyAt, valueAt string) string {
		return "\x41" + keyAt + "\x41\x01\x41\x01\x41" + valueAt + "\x41\x01\x10\x00"
	}
	for wanted, guest := range map[string]struct {
		instructions string
		timeout      time.Duration
	}{
		"it ran for more than":             {loop(""), time.Second},
		"with 4 MiB of memory, of at most": {loop("\x41\x01\x40\x00\x41\x7f\x46\x04\x40\x00\x0b"), forever},
		"stack overflow":                   {strings.Repeat("\x41\x00", 14) + "\x42\x00\x10\x03\x1a", forever},
		"it stored more than 4194304":      {loop(put("\x0c", "\x0c")), forever},
		"not printable ASCII":              {put("\x00", "\x0c"), forever},
		"holds NUL":                        {put("\x0c", "\x00"), forever},
		"an address outside its memory":    {"\x41\x7f\x0f", forever},
		"a case that its interface does":   {"\x41\x0c\x0f", forever},
	} {
		t.Run(wanted, func(t *testing.T) {
			t.Parallel()
			store := openFile(t, newPath(t))
			options := onceguard.Options{Component: scripted(guest.instructions), Ledger: store, HookTimeout: guest.timeout, MaxMemoryBytes: 4 << 20, Cache: "off"}
			bank := newBank(open(t, options), nil)
			failed := fails(t, bank.pay(t.Context(), 1), onceguard.ErrGuardFailed)
			holds(t, failed, wanted)
			equal(t, failed.Notice, "Broken.")
			equal(t, bank.charges.count(), 0)
			// Its transaction has ended, and left nothing.
			transaction := must(store.Begin())
			defer transaction.Rollback()
			equal(t, len(must(transaction.Scan("", "", 1))), 0)
		})
	}
}

func TestTheRealGuardOutlivesACallThatNeedsTooMuchMemory(t *testing.T) {
	guard := open(t, onceguard.Options{MaxMemoryBytes: 16 << 20})
	bank := newBank(guard, nil)
	_, err := bank.charge(t.Context(), charge{Note: strings.Repeat("x", 15<<20)})
	holds(t, fails(t, err, onceguard.ErrGuardFailed), "of at most 16")
	check(bank.pay(t.Context(), 1))
	equal(t, bank.charges.count(), 1)
}

func TestWhatIsNotAPlainGuardIsRefused(t *testing.T) {
	t.Parallel()
	wrapped, rules := filepath.Join(t.TempDir(), "wrapped.wasm"), fixtures+"/policy.toml"
	run(t, variable(t, "ONCEGUARD"), "policy", "seal", rules, "--wrap", variable(t, "ONCEGUARD_WRAPPER"), "-o", wrapped)
	module := scriptedModule("")
	for _, each := range [][2]string{
		{read(wrapped), "it has a wrapper"},
		{componentOf(module, module), "it has a wrapper"},
		{read(variable(t, "ONCEGUARD_WRAPPER")), `it imports "onceguard:guard/hooks@0.1.0"`},
		{read(rules), "it is not WebAssembly"},
		{"", "it is not WebAssembly"},
		{module, "a core WebAssembly module, not a component"},
		{componentOf(), "it holds no core module"},
		{componentOf(module)[:100], "it ends too soon"},
		{componentOf(module + vector(4, "\x70\x00\x01")), "a table that may grow too large"},
		{componentOf(strings.Replace(module, "0.1.0#resume", "0.9.0#resume", 1)), "it is not a guard of this version"},
	} {
		holds(t, second(tryOpen(t, onceguard.Options{Component: onceguard.Embedded("guard.wasm", each[0]), Cache: "off"})), each[1])
	}
}

func TestTheSealedComponentOfTheFirstReleaseRunsAndSaysWhatItLacks(t *testing.T) {
	t.Parallel()
	guard := open(t, onceguard.Options{Component: onceguard.File(fixtures + "/sealed.wasm"), Trust: []onceguard.Source{onceguard.File(fixtures + "/sealed.pub")}})
	var sent list[object]
	pay := onceguard.Tool(guard, onceguard.Definition{Name: "charge"}, func(_ context.Context, args object) (object, error) { sent.add(args); return nil, errTimeout })
	onceguard.Tool(guard, onceguard.Definition{Name: "list_charges"}, func(context.Context, object) (object, error) { return object{"data": sent.all()}, nil })
	equal(t, fails(t, second(pay(t.Context(), object{"amount": 6000, "note": "tea"})), onceguard.ErrRefused).Code, "denied")
	holds(t, must(pay(t.Context(), object{"amount": 5, "note": "tea"}))["note"], "tea")
	equal(t, sent.count(), 1)
	id := must(guard.List(t.Context(), onceguard.Filter{}))[0].ID
	holds(t, second(guard.Settlement(t.Context(), id)), "this component is too old")
	holds(t, second(guard.List(t.Context(), onceguard.Filter{Flagged: true})), "this component is too old")
	holds(t, guard.ReadInBackground(t.Context()), "this component is too old")
}

type signer struct{ ed25519.PrivateKey }

func newSigner() signer {
	_, key, err := ed25519.GenerateKey(nil)
	return signer{must(key, err)}
}

func (s signer) pem() string {
	return string(pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: must(x509.MarshalPKIXPublicKey(s.Public()))}))
}

func (s signer) sign(component string, revision uint64) string {
	signed := slices.Concat([]byte(component+"\x00\x7d\x13onceguard-signature\x01"), s.Public().(ed25519.PublicKey))
	signed = binary.LittleEndian.AppendUint64(signed, revision)
	digest := sha256.Sum256(signed)
	return string(signed) + string(ed25519.Sign(s.PrivateKey, append([]byte("onceguard-signed-component-v1\x00"), digest[:]...)))
}

func TestTrust(t *testing.T) {
	ours, theirs, plain := newSigner(), newSigner(), componentOf(scriptedModule(""))
	try := func(component string, keys ...string) error {
		options := onceguard.Options{Component: onceguard.Embedded("guard.wasm", component), Trust: []onceguard.Source{}, Cache: "off"}
		for _, key := range keys {
			options.Trust = append(options.Trust, onceguard.Embedded("acme.pub", key))
		}
		return second(tryOpen(t, options))
	}
	signed := ours.sign(plain, 5)
	holds(t, try(plain, ours.pem()), "it is not signed")
	holds(t, try(signed), "not a trusted key")
	holds(t, try(theirs.sign(plain, 5), ours.pem()), "not a trusted key")
	holds(t, try(strings.Replace(signed, "Broken", "Mended", 1), ours.pem()), "it was changed")
	holds(t, try(strings.Replace(signed, "signature\x01", "signature\x02", 1), ours.pem()), "a format that this onceguard does not know")
	holds(t, second(tryOpen(t, onceguard.Options{Trust: []onceguard.Source{onceguard.Embedded("acme.pub", ours.pem())}})), "built-in component: it is not signed")

	// A revision that does not start is not recorded.
	holds(t, try(ours.sign(strings.Replace(plain, "fallback", "fellback", 1), 9), ours.pem()), "malformed answer")
	check(try(signed, theirs.pem(), ours.pem()))
	check(try(signed, "\xef\xbb\xbfOur key:\r\n  "+strings.ReplaceAll(ours.pem(), "\n", "\r\n  ")))
	holds(t, try(ours.sign(plain, 4), ours.pem()), "its revision is 4, and 5 has been seen")
	record := fmt.Sprintf("%s/revisions-v1/%x/5", os.Getenv("ONCEGUARD_STATE"), ours.Public())
	equal(t, must(os.Stat(record)).Mode().Perm(), 0o600)

	private := string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: must(x509.MarshalPKCS8PrivateKey(ours.PrivateKey))}))
	equal(t, try(signed, private).Error(), "cannot read `acme.pub`: it is a private key; give the `.pub` file")
	holds(t, try(signed, ours.pem()+theirs.pem()), "more than one key")
	holds(t, try(signed, "ssh-ed25519 AAAA"), "not an Ed25519 public key in PEM")
}

func TestTheCacheIsPrivateAndOnlyAShortCut(t *testing.T) {
	cache, memory := filepath.Join(t.TempDir(), "cache"), int64(1<<20)
	start := func() (warnings []string, entries []string) {
		var logged logs
		// Another limit keeps this process from using the code that it has already.
		memory *= 2
		guard := open(t, onceguard.Options{Component: scripted(""), Cache: cache, MaxMemoryBytes: memory, Logger: logged.logger()})
		check(newBank(guard, nil).pay(t.Context(), 1))
		check(filepath.WalkDir(cache, func(path string, entry fs.DirEntry, _ error) error {
			if !entry.IsDir() {
				entries = append(entries, path)
			}
			return nil
		}))
		return logged.all(), entries
	}
	warnings, entries := start()
	equal(t, []int{len(warnings), len(entries)}, []int{0, 1})
	first := must(os.Stat(entries[0]))
	equal(t, []fs.FileMode{must(os.Stat(cache)).Mode().Perm(), first.Mode().Perm()}, []fs.FileMode{0o700, 0o600})
	start()
	equal(t, os.SameFile(first, must(os.Stat(entries[0]))), true)

	check(os.Truncate(entries[0], first.Size()/2))
	start()
	start()
	equal(t, must(os.Stat(entries[0])).Size(), first.Size())

	check(os.Remove(entries[0]))
	check(os.Chmod(cache, 0o777))
	warnings, entries = start()
	holds(t, warnings, "this user alone can write to")
	equal(t, len(entries), 0)
}
