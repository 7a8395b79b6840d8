package guest

// The little of WebAssembly's binary format that is needed to find the core module.

import (
	"bytes"
	"encoding/binary"
	"errors"
)

const (
	headerBytes = 8
	// Sections of a component.
	moduleSection    = 1
	componentSection = 4
	// Sections of a core module.
	tableSection  = 4
	memorySection = 5

	// The linker adds two modules of a few hundred bytes, which only join the guard's imports to its memory.
	maxGlueBytes     = 1024
	maxTableElements = 100_000
)

var (
	errCutShort = errors.New("it is not valid: it ends too soon")
	errWrapped  = errors.New("it has a wrapper, which the Go host cannot run and will not leave out; " +
		"seal the policy without `--wrap`, or put `onceguard proxy` in front of the tools")
)

// sections gives the bodies of the sections of a component or a module, by id.
func sections(file []byte) (map[byte][][]byte, error) {
	if len(file) < headerBytes {
		return nil, errCutShort
	}
	found := map[byte][][]byte{}
	for rest := file[headerBytes:]; len(rest) > 0; {
		size, sizeBytes := binary.Uvarint(rest[1:])
		if sizeBytes <= 0 || size > uint64(len(rest)-1-sizeBytes) {
			return nil, errCutShort
		}
		body := rest[1+sizeBytes:]
		found[rest[0]] = append(found[rest[0]], body[:size])
		rest = body[size:]
	}
	return found, nil
}

// coreModule finds the guard. Any other code in the component is somebody's rule, which must not be skipped.
func coreModule(component []byte) ([]byte, error) {
	if len(component) < headerBytes || !bytes.HasPrefix(component, []byte("\x00asm")) {
		return nil, errors.New("it is not WebAssembly")
	}
	if component[6] != 1 {
		return nil, errors.New("it is a core WebAssembly module, not a component")
	}
	outer, err := sections(component)
	if err != nil {
		return nil, err
	}
	for _, nested := range outer[componentSection] {
		inner, err := sections(nested)
		if err != nil {
			return nil, err
		}
		if len(inner[moduleSection])+len(inner[componentSection]) > 0 {
			return nil, errWrapped
		}
	}
	var guard []byte
	for _, module := range outer[moduleSection] {
		parts, err := sections(module)
		switch {
		case err != nil:
			return nil, err
		case len(parts[memorySection]) == 0 && len(module) <= maxGlueBytes:
		case guard != nil:
			return nil, errWrapped
		case !areBounded(parts[tableSection]):
			return nil, errors.New("it has a table that may grow too large")
		default:
			guard = module
		}
	}
	if guard == nil {
		return nil, errors.New("it is not a guard: it holds no core module")
	}
	return guard, nil
}

// areBounded is needed because wazero caps memories, and not tables.
func areBounded(tableSections [][]byte) bool {
	for _, section := range tableSections {
		reader := bytes.NewReader(section)
		// The count, and for the one table its type, a flag for a maximum, its minimum and its maximum.
		var numbers [5]uint64
		for at := range numbers {
			numbers[at], _ = binary.ReadUvarint(reader)
		}
		if numbers[0] > 1 || numbers[0] == 1 && (numbers[2] != 1 || numbers[4] > maxTableElements) {
			return false
		}
	}
	return true
}
