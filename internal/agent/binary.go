package agent

import (
	"context"
	"os"

	"github.com/quorate-io/quorate/internal/etcd"
	"github.com/quorate-io/quorate/internal/host"
	"github.com/quorate-io/quorate/internal/plan/view"
)

// binaryWatch detects the replacement of an --etcd-binary.
type binaryWatch struct {

	// result is not nil while a check runs.
	result  chan binaryCheck
	problem string
}

type binaryCheck struct {
	binary etcd.Binary
	err    error
}

func isSameBinary(a, b os.FileInfo) bool {
	if a == nil || b == nil {
		return a == b
	}
	return os.SameFile(a, b) && a.Size() == b.Size() && a.Mode() == b.Mode() && a.ModTime().Equal(b.ModTime())
}

// sampleBinary checks an --etcd-binary again whenever its file changes, because any exit of etcd starts the new file.
func (a *agent) sampleBinary() view.Binary {
	watch := &a.binaryWatch
	select {
	case checked := <-watch.result:
		if watch.result, watch.problem = nil, errorText(checked.err); checked.err == nil {
			a.Binary = checked.binary
		}
	default:
	}
	if !a.Binary.IsBuiltIn() && watch.result == nil {
		if file := host.StatBinary(a.Config.EtcdBinary); !isSameBinary(file, a.BinaryFile) {
			result := make(chan binaryCheck, 1)
			a.BinaryFile, watch.result = file, result
			go func() {
				binary, err := etcd.FindBinary(context.Background(), a.Config.EtcdBinary, a.Config.EtcdFlags)
				result <- binaryCheck{binary, err}
				a.wakeUp.send()
			}()
		}
	}
	return view.Binary{Version: a.Binary.Version, Problem: watch.problem, Checking: watch.result != nil}
}
