package demo

import (
	"context"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"
	"k8s.io/apimachinery/pkg/util/wait"
)

const (
	pollInterval = 250 * time.Millisecond
	// patience is far above what any milestone needs, for machines under load.
	patience = 4 * time.Minute
)

// milestone is something to wait for.
type milestone struct {
	title   string
	measure func(snapshot) progress
}

type progress struct {
	done, of int
	detail   string
}

func when(complete bool, detail string) progress {
	if complete {
		return progress{1, 1, detail}
	}
	return progress{0, 1, detail}
}

func (p progress) String() (text string) {
	if p.of > 1 {
		text = fmt.Sprintf(" (%d of %d)", p.done, p.of)
	}
	if p.detail != "" {
		text += ": " + p.detail
	}
	return text
}

type narrator struct {
	out      io.Writer
	terminal bool
	began    time.Time
}

func newNarrator(out io.Writer) narrator {
	file, isFile := out.(*os.File)
	return narrator{out: out, terminal: isFile && term.IsTerminal(int(file.Fd())), began: time.Now()}
}

func (n narrator) chapter(title string) { fmt.Fprintf(n.out, "\n%s\n", title) }

func (n narrator) say(format string, args ...any) {
	fmt.Fprintf(n.out, "%6.1f s  %s\n", time.Since(n.began).Seconds(), fmt.Sprintf(format, args...))
}

func (d *demo) await(ctx context.Context, milestones ...milestone) error {
	for _, m := range milestones {
		last, err := d.follow(ctx, m)
		if err != nil {
			return fmt.Errorf("waiting for %q%s: %w", m.title, last, err)
		}
		d.say("%s%s", m.title, last)
	}
	return nil
}

// follow shows progress on a terminal until the milestone is reached.
func (d *demo) follow(ctx context.Context, m milestone) (last progress, err error) {
	bar := progressbar.NewOptions(-1, progressbar.OptionSetWriter(d.out), progressbar.OptionSetVisibility(d.terminal),
		progressbar.OptionSpinnerType(14), progressbar.OptionSetSpinnerChangeInterval(0), progressbar.OptionClearOnFinish())
	defer bar.Close()
	err = wait.PollUntilContextTimeout(ctx, pollInterval, patience, true, func(ctx context.Context) (bool, error) {
		select {
		case process := <-d.Crashes():
			return false, process.Err()
		default:
		}
		s, err := d.observe(ctx)
		if err != nil {
			return false, err
		}
		last = m.measure(s)
		bar.Describe(fmt.Sprintf("%s: %d of %d", m.title, max(last.done, 0), last.of))
		_ = bar.Add(1) // Only the display can fail.
		return last.done >= last.of, nil
	})
	return last, err
}
