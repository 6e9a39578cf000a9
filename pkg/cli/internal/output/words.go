package output

import (
	"fmt"
	"math"
	"strconv"
	"strings"
)

// Count returns "1 disk" or "3 disks".
func Count(n int, noun string) string {
	switch {
	case n == 1:
		return "1 " + noun
	case strings.HasSuffix(noun, "s"):
		return fmt.Sprintf("%d %ses", n, noun)
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

// Some lists the first few names and counts the rest.
func Some(names []string) string {
	const shown = 3
	if len(names) <= shown+1 {
		return strings.Join(names, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(names[:shown], ", "), len(names)-shown)
}

// Size returns bytes in GiB or TiB, to one decimal at most.
func Size(bytes int64) string {
	size, unit := float64(bytes)/(1<<30), "GiB"
	if size >= 1024 {
		size, unit = size/1024, "TiB"
	}
	return strconv.FormatFloat(math.Round(size*10)/10, 'f', -1, 64) + " " + unit
}

// The cells of a bar.
const (
	FirstCell  = "█"
	SecondCell = "▒"
	EmptyCell  = "·"
)

// Bar draws two shares of a total, and what is left. No share that is above zero rounds to nothing.
func Bar(width int, first, second, total int64) string {
	shares := [3]int64{first, second, max(total-first-second, 0)}
	sum := shares[0] + shares[1] + shares[2]
	var cells [3]int
	largest := 2
	for i, share := range shares {
		if share > 0 {
			cells[i] = max(int(math.Round(float64(share)/float64(sum)*float64(width))), 1)
		}
		if share > shares[largest] {
			largest = i
		}
	}
	cells[largest] += width - cells[0] - cells[1] - cells[2]
	return strings.Repeat(FirstCell, cells[0]) + strings.Repeat(SecondCell, cells[1]) + strings.Repeat(EmptyCell, cells[2])
}
