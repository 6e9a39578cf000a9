package guest

import (
	"context"
	"fmt"
	"io"
	"os"
	"path"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/interp"
)

const failure = interp.ExitStatus(1)

// exec stands in for the programs that bear on joining and on disks. Any other succeeds and prints nothing.
func (s *step) exec(ctx context.Context, args []string) error {
	if text, exists := s.read(args[0]); exists {
		return s.run(ctx, text, args[1:])
	}
	shell := interp.HandlerCtx(ctx)
	switch name, args := path.Base(args[0]), args[1:]; name {
	case "cat":
		return s.cat(ctx, shell, args)
	case "sh", "bash":
		return s.shell(ctx, args)
	case "systemctl":
		s.systemctl(args)
	case "kubeadm":
		return s.kubeadm(shell, args)
	case "cloud-init":
		return s.cloudInit(shell, args)
	case "mount_disk":
		return s.mountDisk(shell, args)
	case "move_to_disk":
		if slices.Contains(args, "/var/lib/kubelet") {
			s.update(func() { s.kubeletMount = args[0] })
		}
	case "lsblk":
		s.guessUnless(blockTools{s.machine}.lsblk(shell, args))
	case "ln":
		s.guessUnless(blockTools{s.machine}.ln(args))
	case "udevadm":
		s.guessUnless(slices.Contains(args, "settle"))
	case "mkdir", "chmod", "sleep":
	default:
		s.guessed.Store(true)
	}
	return nil
}

func (s *step) guessUnless(simulated bool) {
	if !simulated {
		s.guessed.Store(true)
	}
}

func (s *step) cat(ctx context.Context, shell interp.HandlerContext, names []string) error {
	if len(names) == 0 && shell.Stdin != nil {
		_, _ = io.Copy(shell.Stdout, shell.Stdin) // A reader that has gone is no failure.
	}
	for _, name := range names {
		file, err := s.open(ctx, name, os.O_RDONLY, 0)
		if err != nil {
			return err
		}
		_, _ = io.Copy(shell.Stdout, file)
	}
	return nil
}

func (s *step) shell(ctx context.Context, args []string) error {
	if len(args) > 1 && args[0] == "-c" {
		return s.run(ctx, args[1], nil)
	}
	if len(args) > 0 {
		if text, exists := s.read(args[0]); exists {
			return s.run(ctx, text, args[1:])
		}
	}
	s.guessed.Store(true)
	return nil
}

func (s *step) systemctl(args []string) {
	starts := slices.Contains(args, "start") || slices.Contains(args, "restart") || slices.Contains(args, "--now")
	for _, unit := range args {
		unit = strings.TrimSuffix(unit, ".service") + ".service"
		s.update(func() {
			if starts {
				s.units = append(s.units, unit)
			}
			if slices.Contains(args, "enable") && !slices.Contains(s.enabledUnits, unit) {
				s.enabledUnits = append(s.enabledUnits, unit)
			}
		})
	}
}

func (s *step) kubeadm(shell interp.HandlerContext, args []string) error {
	flags := quietFlags("kubeadm")
	flags.ParseErrorsAllowlist.UnknownFlags = true
	config := flags.String("config", "", "")
	if isJoin := flags.Parse(args) == nil && flags.Arg(0) == "join"; !isJoin {
		s.guessed.Store(true)
		return nil
	}
	if *config == "" {
		fmt.Fprintln(shell.Stderr, "kubeadm: the simulator understands only `kubeadm join --config FILE`")
		return failure
	}
	s.update(func() { s.kubeadmConfig = *config })
	return nil
}

func (s *step) cloudInit(shell interp.HandlerContext, args []string) (err error) {
	switch {
	case slices.Contains(args, "status"):
		s.update(func() {
			if s.failed {
				err = failure
			}
		})
	case len(args) == 2 && args[0] == "query" && strings.HasSuffix(args[1], "instance_id"):
		fmt.Fprintln(shell.Stdout, s.instance.ID)
	default:
		s.guessed.Store(true)
	}
	return err
}

// mountDisk takes a serial, a file system and a path.
func (s *step) mountDisk(shell interp.HandlerContext, args []string) error {
	if len(args) != 3 {
		return failure
	}
	disk, found := diskWithSerial(s.instance, args[0])
	if !found {
		fmt.Fprintln(shell.Stderr, "no disk has the serial "+args[0])
		return failure
	}
	s.update(func() { s.mounts[args[2]] = disk })
	return nil
}
