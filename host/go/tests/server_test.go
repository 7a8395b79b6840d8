package tests

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"onceguard.invalid/onceguard/postgres"
)

// server is a real PostgreSQL, run by tests/support/postgres-server. Tests that stop it do not run in parallel.
type server struct {
	port      string
	mutex     sync.Mutex
	orders    io.Writer
	answers   *bufio.Scanner
	databases atomic.Int32
}

var stopServer = func() {}

var sharedServer = sync.OnceValue(func() *server {
	script := exec.Command(repository + "/tests/support/postgres-server")
	script.Stderr = os.Stderr
	orders := must(script.StdinPipe())
	s := &server{orders: orders, answers: bufio.NewScanner(must(script.StdoutPipe()))}
	check(script.Start())
	stopServer = func() { orders.Close(); script.Wait() }
	s.port, _, _ = strings.Cut(s.line(), " ")
	return s
})

func (s *server) line() string {
	if !s.answers.Scan() {
		panic("tests/support/postgres-server has ended")
	}
	return s.answers.Text()
}

func (s *server) order(words ...string) string {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	fmt.Fprintln(s.orders, strings.Join(words, " "))
	var printed []string
	for line := s.line(); line != "ok"; line = s.line() {
		if line == "failed" {
			panic(fmt.Sprint(words, " failed"))
		}
		printed = append(printed, line)
	}
	return strings.Join(printed, "\n")
}

type database struct {
	*server
	name string
}

func newDatabase() database {
	s := sharedServer()
	name := fmt.Sprint("test", s.databases.Add(1))
	s.order("sql postgres CREATE DATABASE", name)
	return database{s, name}
}

func (d database) sql(text string) string { return d.order("sql", d.name, text) }

func (d database) urlAt(port string) string {
	return fmt.Sprintf("postgres://ledger:hunter2@127.0.0.1:%s/%s?connect_timeout=60", port, d.name)
}

func (d database) url() string { return d.urlAt(d.port) }

func (d database) open(t *testing.T) *postgres.Ledger { return openURL(t, d.url()) }

func openURL(t *testing.T, url string) *postgres.Ledger {
	opened := must(postgres.Open(t.Context(), url))
	t.Cleanup(func() { opened.Close() })
	return opened
}
