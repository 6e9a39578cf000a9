package cluster

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
)

const (
	// startTimeout is far above the few seconds that a program needs, for machines under load.
	startTimeout = 5 * time.Minute
	pollInterval = 100 * time.Millisecond
	tailLines    = 15
)

// Command is a program to run beside the cluster.
type Command struct {
	// Name names the log file.
	Name string
	// Path is the program's file, by default what [Cluster.Program] finds for Name.
	Path string
	Args []string
	// Env is the whole environment but for PATH and HOME, so that the caller's credentials never reach the program.
	Env []string
}

// Process is a child process that can be killed and started again. On Linux it dies with its parent.
type Process struct {
	Command
	// Log is the path of its output.
	Log string
	// URL is where the provider or the CCM serves /metrics.
	URL string

	crashes chan<- *Process

	mu  sync.Mutex
	run *run
}

// run is one life of a process.
type run struct {
	process *os.Process
	done    chan struct{}
	err     error
	// signalled is guarded by the Process's mutex.
	signalled bool
}

func (w *workspace) run(command Command) (p *Process, err error) {
	if command.Path == "" {
		if command.Path, err = w.program(command.Name); err != nil {
			return nil, err
		}
	}
	command.Env = append([]string{"PATH=" + os.Getenv("PATH"), "HOME=" + w.stateDir}, command.Env...)
	p = &Process{Command: command, Log: w.logPath(command.Name), crashes: w.crashes}
	if err := os.WriteFile(p.Log, nil, 0o600); err != nil {
		return nil, err
	}
	if err := p.start(); err != nil {
		return nil, err
	}
	w.onStop(p.Kill)
	return p, nil
}

func (p *Process) start() error {
	log, err := os.OpenFile(p.Log, os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return err
	}
	defer log.Close()
	cmd := exec.Command(p.Path, p.Args...)
	cmd.Env, cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = p.Env, log, log, childAttributes()
	started := make(chan error)
	go p.supervise(cmd, started)
	if err := <-started; err != nil {
		return fmt.Errorf("starting %s: %w", p.Name, err)
	}
	return nil
}

func (p *Process) supervise(cmd *exec.Cmd, started chan<- error) {
	// The kernel takes the end of the thread that started a child for the death of its parent.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := cmd.Start(); err != nil {
		started <- err
		return
	}
	r := &run{process: cmd.Process, done: make(chan struct{})}
	p.mu.Lock()
	p.run = r
	p.mu.Unlock()
	started <- nil

	_ = cmd.Wait() // ProcessState tells the same.
	r.err = fmt.Errorf("%s ended with %s. The end of its log:\n%s", p.Name, cmd.ProcessState, p.tail())
	close(r.done)
	p.mu.Lock()
	defer p.mu.Unlock()
	if !r.signalled {
		select {
		case p.crashes <- p:
		default:
		}
	}
}

func (p *Process) current() *run {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.run
}

// PID returns the ID of the latest process.
func (p *Process) PID() int { return p.current().process.Pid }

// Err is nil while the process runs. Afterwards it says how the process ended.
func (p *Process) Err() error {
	r := p.current()
	select {
	case <-r.done:
		return r.err
	default:
		return nil
	}
}

// Kill sends SIGKILL and waits for the process to end.
func (p *Process) Kill() { p.end(syscall.SIGKILL) }

// Terminate sends SIGTERM and waits for the process to end.
func (p *Process) Terminate() { p.end(syscall.SIGTERM) }

func (p *Process) end(signal os.Signal) {
	p.mu.Lock()
	r := p.run
	r.signalled = true
	p.mu.Unlock()
	_ = r.process.Signal(signal) // Fails only if it has ended.
	<-r.done
}

// Restart kills the process if it runs and starts it again, without waiting for it to be ready.
func (p *Process) Restart() error {
	p.Kill()
	return p.start()
}

func (p *Process) tail() string {
	log, _ := os.ReadFile(p.Log)
	lines := strings.Split(strings.TrimSpace(string(log)), "\n")
	return strings.Join(lines[max(0, len(lines)-tailLines):], "\n")
}

// await polls until ready succeeds, and gives up if the process ends.
func (p *Process) await(ctx context.Context, ready func(context.Context) error) error {
	var last error
	err := wait.PollUntilContextTimeout(ctx, pollInterval, startTimeout, true, func(ctx context.Context) (bool, error) {
		last = ready(ctx)
		return last == nil, p.Err()
	})
	if wait.Interrupted(err) && ctx.Err() == nil {
		return fmt.Errorf("%s is not ready after %s: %w. The end of its log:\n%s", p.Name, startTimeout, last, p.tail())
	}
	return err
}
