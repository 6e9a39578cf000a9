package output

import (
	"strings"
	"testing"
	"unicode/utf8"
)

func TestABarKeepsItsWidthAndHidesNoShare(t *testing.T) {
	amounts := []int64{0, 1, 2, 7, 50, 99, 100, 1000, 100 << 40}
	for _, first := range amounts {
		for _, second := range amounts {
			for _, total := range amounts {
				bar := Bar(20, first, second, total)
				shown := [3]bool{strings.Contains(bar, FirstCell), strings.Contains(bar, SecondCell), strings.Contains(bar, EmptyCell)}
				want := [3]bool{first > 0, second > 0, total > first+second || first+second == 0}
				if utf8.RuneCountInString(bar) != 20 || shown != want {
					t.Errorf("Bar(20, %d, %d, %d) = %s", first, second, total, bar)
				}
			}
		}
	}
}

func TestTextCannotLeaveAComment(t *testing.T) {
	var text strings.Builder
	Comment(&text, "image\nkind: Secret\u2028\u0085\r---")
	if want := "# image kind: Secret ---\n"; text.String() != want {
		t.Errorf("got %q, want %q", text.String(), want)
	}
}
