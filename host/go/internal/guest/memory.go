package guest

// The canonical ABI. Whatever is wrong is raised by Trap, which ends the hook.

import (
	"context"
	"encoding/binary"
	"errors"
	"unicode/utf8"

	"github.com/tetratelabs/wazero/api"
)

const (
	realloc     = "cabi_realloc"
	stringBytes = 8
)

type trap struct{ error }

// Trap ends the hook that is running, as a trap of its own would. An import may call it.
func Trap(reason error) { panic(trap{reason}) }

type memory struct {
	ctx     context.Context
	linear  api.Memory
	realloc api.Function
}

// view is valid only until the guest runs again, since its memory may then move.
func (m memory) view(at, length uint32) []byte {
	view, ok := m.linear.Read(at, length)
	if !ok {
		Trap(errors.New("it gave an address outside its memory"))
	}
	return view
}

func (m memory) u32(at uint32) uint32 { return binary.LittleEndian.Uint32(m.view(at, 4)) }

func (m memory) instant(at uint32) int64 {
	// A later one would overflow a time.Duration, and is as good as never.
	const latest = 9_000_000_000_000
	return int64(min(binary.LittleEndian.Uint64(m.view(at, 8)), latest))
}

func (m memory) flag(at uint32) bool { return m.view(at, 1)[0] != 0 }

// tag reads which of its cases a variant or an enum is.
func (m memory) tag(at uint32, last uint8) uint8 {
	tag := m.view(at, 1)[0]
	if tag > last {
		Trap(errors.New("it gave a case that its interface does not have"))
	}
	return tag
}

func (m memory) text(start, length uint32) string {
	view := m.view(start, length)
	if !utf8.Valid(view) {
		Trap(errors.New("it gave text that is not UTF-8"))
	}
	return string(view)
}

func (m memory) stringAt(at uint32) string { return m.text(m.u32(at), m.u32(at+4)) }

func (m memory) step(at uint32) Step {
	step := Step{Kind: StepKind(m.tag(at, uint8(Answer)))}
	switch payload := at + 8; step.Kind {
	case Send:
		step.Request = m.request(payload)
	case Wait:
		step.Until = m.instant(payload)
	case Answer:
		step.Reply = m.reply(payload)
	}
	return step
}

func (m memory) request(at uint32) Request {
	request := Request{
		Number: m.u32(at), ForAgent: m.flag(at + 4), Server: m.stringAt(at + 8), Tool: m.stringAt(at + 16),
		Args: m.stringAt(at + 24), Envelope: m.stringAt(at + 32), SendBy: m.instant(at + 40),
	}
	if m.flag(at + 48) {
		request.TimeoutMs = new(m.u32(at + 52))
	}
	return request
}

func (m memory) reply(at uint32) Reply {
	reply := Reply{
		Effect: effects[m.tag(at, uint8(len(effects)-1))], Code: m.stringAt(at + 4),
		Body: Body(m.tag(at+12, uint8(NoBody))), Details: m.stringAt(at + 44),
	}
	if reply.Body == Recorded {
		reply.Recorded = Outcome{OutcomeKind(m.tag(at+16, uint8(Accepted))), m.stringAt(at + 20), m.flag(at + 28)}
	}
	if m.flag(at + 32) {
		reply.Notice = m.stringAt(at + 36)
	}
	return reply
}

// allocate gives a block that the guest frees.
func (m memory) allocate(align, size int) uint32 {
	stack := []uint64{0, 0, uint64(align), uint64(size)}
	if err := m.realloc.CallWithStack(m.ctx, stack); err != nil {
		Trap(err)
	}
	return uint32(stack[0])
}

func (m memory) lower(text string) (start, length uint32) {
	// The guest does not check this for itself.
	if !utf8.ValidString(text) {
		Trap(errors.New("it cannot be given text that is not UTF-8"))
	}
	start, length = m.allocate(1, len(text)), uint32(len(text))
	copy(m.view(start, length), text)
	return start, length
}

func (m memory) storeSpan(at, start, length uint32) {
	view := m.view(at, 8)
	binary.LittleEndian.PutUint32(view, start)
	binary.LittleEndian.PutUint32(view[4:], length)
}

func (m memory) storeString(at uint32, text string) {
	start, length := m.lower(text)
	m.storeSpan(at, start, length)
}

// lowerPairs gives the start of a list whose elements are two strings each.
func (m memory) lowerPairs(count int, pair func(int) (string, string)) uint32 {
	start := m.allocate(4, count*2*stringBytes)
	for index := range count {
		first, second := pair(index)
		at := start + uint32(index)*2*stringBytes
		m.storeString(at, first)
		m.storeString(at+stringBytes, second)
	}
	return start
}
