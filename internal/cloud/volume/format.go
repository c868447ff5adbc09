package volume

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"os"
	"slices"
	"syscall"
)

const foreignDataHint = "detach it and take the cluster's tag off it, or erase it if its data is not needed"

// While a volume is being formatted, its last sector holds the marker, beyond the end of the file system. mkfs writes
// the superblock last, so without the marker a crash would leave bytes that no machine could distinguish from user
// data.
const (
	markerText    = "Quorate found this volume blank and is formatting it.\n"
	sectorSize    = 512
	reservedBytes = 1 << 20
	minDeviceSize = 16 << 20
)

var marker = append([]byte(markerText), make([]byte, sectorSize-len(markerText))...)

// formatVolume creates a file system on a device that has no signature, if the device is blank or an earlier attempt
// was interrupted.
func formatVolume(ctx context.Context, v Volume) error {
	var size int64
	err := withExclusiveDevice(v.Device, func(device *os.File, length int64, marked bool) error {
		if size = length; marked {
			return nil
		}
		if err := verifyBlank(ctx, device, size, v); err != nil {
			return err
		}
		return writeLastSector(device, size, marker)
	})
	if err != nil {
		return err
	}
	// nodiscard is required because a discard would erase the marker too.
	_, _, err = runCommand(ctx, "mkfs.ext4", "-q", "-b", "4096", "-m", "0", "-L", "quorate", "-E", "nodiscard", v.Device, fmt.Sprint((size-reservedBytes)>>10, "k"))
	if err != nil {
		return err
	}
	return clearMarker(v.Device)
}

// clearMarker runs before every mount, so that no volume with data has the marker.
func clearMarker(path string) error {
	return withExclusiveDevice(path, func(device *os.File, size int64, marked bool) error {
		if !marked {
			return nil
		}
		return writeLastSector(device, size, make([]byte, sectorSize))
	})
}

func withExclusiveDevice(path string, fn func(device *os.File, size int64, marked bool) error) error {
	device, err := os.OpenFile(path, os.O_RDWR|os.O_EXCL, 0)
	if errors.Is(err, syscall.EBUSY) {
		return fmt.Errorf("%s is in use, perhaps mounted on another directory: unmount it, and leave mounting to the agent", path)
	} else if err != nil {
		return fmt.Errorf("%w: --volumes needs root, and a volume that can be written", err)
	}
	defer device.Close()
	size, err := device.Seek(0, io.SeekEnd)
	if err != nil {
		return err
	}
	if size < minDeviceSize {
		return fmt.Errorf("%s has only %d bytes, so it is not ready or not a volume", path, size)
	}
	lastSector := make([]byte, sectorSize)
	if _, err := device.ReadAt(lastSector, size-sectorSize); err != nil {
		return wrapReadError(err)
	}
	return fn(device, size, bytes.Equal(lastSector, marker))
}

func writeLastSector(device *os.File, size int64, content []byte) error {
	if _, err := device.WriteAt(content, size-sectorSize); err != nil {
		return err
	}
	return device.Sync()
}

func wrapReadError(err error) error {
	return fmt.Errorf("it cannot be read, and was left as it is: %w: check its state with the cloud", err)
}

// selectScanRanges yields the offset and length of each range to read. Reading all of a large volume takes hours, so
// unless used is true it yields only the ranges where data would appear: the first 256 MiB, the end, and the starts of
// up to 1,024 ext4 block groups.
func selectScanRanges(size int64, used bool) iter.Seq2[int64, int64] {
	const chunkSize, headSize, tailSize, blockGroupSize, sampleSize = 1 << 20, 256 << 20, 4 << 20, 128 << 20, 64 << 10
	return func(yield func(int64, int64) bool) {
		for offset := int64(0); offset < size; {
			length, next := int64(chunkSize), offset+chunkSize
			if !used && offset >= headSize && offset < size-tailSize {
				length, next = sampleSize, min(offset+(size/blockGroupSize/1024+1)*blockGroupSize, size-tailSize)
			}
			if !yield(offset, min(length, size-offset)) {
				return
			}
			offset = next
		}
	}
}

func verifyBlank(ctx context.Context, device io.ReaderAt, size int64, v Volume) error {
	var buffer []byte
	zeros := make([]byte, sectorSize)
	for offset, length := range selectScanRanges(size, v.Used) {
		buffer = slices.Grow(buffer[:0], int(length))[:length]
		if _, err := device.ReadAt(buffer, offset); err != nil {
			return wrapReadError(err)
		}
		for content := range slices.Chunk(buffer, sectorSize) {
			switch {
			case bytes.Equal(content, zeros):
			case v.Used || !isRandomData(content):
				return fmt.Errorf("it has no file system, yet holds something at byte %d, and was left as it is: %s", offset, foreignDataHint)
			case !v.MayReadAsRandom:
				return fmt.Errorf("it has no file system, yet holds something at byte %d that may be encrypted data, and was left as it is: "+
					"if it is a new EBS volume, which can read so, tag it %s=false; otherwise %s", offset, UsedTag, foreignDataHint)
			}
			offset += sectorSize
		}
		if err := ctx.Err(); err != nil {
			return err
		}
	}
	return nil
}

// isRandomData reports whether content is statistically random. It is true for all but one in 10^16 random sectors, and
// for no file system metadata.
func isRandomData(content []byte) bool {
	var counts [256]int
	for _, b := range content {
		counts[b]++
	}
	return slices.Max(counts[:]) < 25
}
