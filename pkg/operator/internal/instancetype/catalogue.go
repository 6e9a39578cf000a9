package instancetype

import (
	"cmp"
	_ "embed"
	"flag"
	"fmt"
	"os"
	"slices"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/textfile"
)

//go:generate go run generate.go

//go:embed instance_types.json
var embedded []byte

// defaultMaxSize is half a sled. Larger instances are hard to place on a rack that is in use.
const defaultMaxSize = "64-512"

// Settings choose the catalogue. The zero value gives the built-in one with the default cut-off.
type Settings struct {
	FilePath string
	MaxSize  string
}

// AddFlags binds the settings to flags.
func (s *Settings) AddFlags(fs *flag.FlagSet) {
	fs.StringVar(&s.FilePath, "instance-types-file-path", os.Getenv("INSTANCE_TYPES_FILE_PATH"),
		"A JSON file of instance types to use in place of the built-in catalogue.")
	fs.StringVar(&s.MaxSize, "max-instance-size", cmp.Or(os.Getenv("MAX_INSTANCE_SIZE"), defaultMaxSize),
		"The most vCPUs and GiB of memory that a new instance may have, as <vCPU>-<GiB>.")
}

// Entry is one instance type.
type Entry struct {
	Shape
	Price float64
	// Launchable is false for a shape that is listed only because a node has it.
	Launchable bool
}

// Catalogue is the instance types on offer. It never changes once loaded.
type Catalogue struct {
	launchable []Entry
	// all also holds the entries past the cut-off, whose nodes keep their price.
	all map[Shape]Entry
}

// Load reads the catalogue and applies the cut-off.
func Load(settings Settings) (*Catalogue, error) {
	limit, err := ParseShape(cmp.Or(settings.MaxSize, defaultMaxSize))
	if err != nil {
		return nil, fmt.Errorf("--max-instance-size: %w", err)
	}
	data, source := embedded, "the built-in catalogue"
	if settings.FilePath != "" {
		source = settings.FilePath
		if data, err = textfile.Read(settings.FilePath); err != nil {
			return nil, fmt.Errorf("--instance-types-file-path: %w", err)
		}
	}
	entries, err := parseFile(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", source, err)
	}
	c := &Catalogue{all: map[Shape]Entry{}}
	for _, entry := range entries {
		entry.Launchable = entry.Launchable && entry.Within(limit)
		c.all[entry.Shape] = entry
		if entry.Launchable {
			c.launchable = append(c.launchable, entry)
		}
	}
	if len(c.launchable) == 0 {
		return nil, fmt.Errorf("%s has no available instance type within --max-instance-size %s", source, limit.Name())
	}
	slices.SortFunc(c.launchable, cheapestFirst)
	return c, nil
}

// Entries returns the launchable entries and those of the shapes in use, cheapest first.
// Karpenter drifts a node whose type is not listed.
func (c *Catalogue) Entries(inUse ...Shape) []Entry {
	entries := slices.Clone(c.launchable)
	for _, shape := range inUse {
		entry, known := c.all[shape]
		if !known {
			entry = Entry{Shape: shape, Price: shape.Price()}
		}
		if at, listed := slices.BinarySearchFunc(entries, entry, cheapestFirst); !listed {
			entries = slices.Insert(entries, at, entry)
		}
	}
	return entries
}

func cheapestFirst(a, b Entry) int {
	return cmp.Or(cmp.Compare(a.Price, b.Price), cmp.Compare(a.CPUs, b.CPUs), cmp.Compare(a.MemoryGiB, b.MemoryGiB))
}
