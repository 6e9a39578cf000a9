package realguest

import (
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

const copyTries = 20

// copyAtOneMoment makes a sparse copy of a disk's file, as a power cut would leave it.
//
// Even while its guest is paused, the kernel writes back to a disk, and a copy that spans such a write may be a state
// that the disk never had. So a copy counts only if a second reading finds the same.
func copyAtOneMoment(target, source *os.File) error {
	for range copyTries {
		if err := target.Truncate(0); err != nil {
			return err
		}
		copied, err := readData(source, func(offset int64) io.Writer { return io.NewOffsetWriter(target, offset) })
		if err != nil {
			return err
		}
		if again, err := readData(source, func(int64) io.Writer { return io.Discard }); err != nil || again == copied {
			return err
		}
	}
	return fmt.Errorf("the disk changed during each of %d copies", copyTries)
}

// readData writes each part of a file that is not a hole to the writer for its offset, and returns a checksum of all.
func readData(file *os.File, writerAt func(offset int64) io.Writer) (uint32, error) {
	sum := crc32.NewIEEE()
	for end := int64(0); ; {
		start, err := file.Seek(end, unix.SEEK_DATA)
		if errors.Is(err, unix.ENXIO) {
			return sum.Sum32(), nil
		} else if err != nil {
			return 0, err
		}
		if end, err = file.Seek(start, unix.SEEK_HOLE); err != nil {
			return 0, err
		}
		fmt.Fprintln(sum, start, end)
		if _, err := io.Copy(io.MultiWriter(sum, writerAt(start)), io.NewSectionReader(file, start, end-start)); err != nil {
			return 0, err
		}
	}
}
