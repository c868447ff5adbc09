package lab

import (
	"fmt"
	"io"
	"os/exec"
	"syscall"
)

// reaperScript tracks session IDs until its standard input closes, which happens however the test ends. It then kills
// the processes in those sessions and removes the lab's directory.
const reaperScript = `
dir=$1 sessions=' '
while read -r verb id; do
	case $verb in
	watch) sessions="$sessions$id " ;;
	forget) sessions="${sessions%% $id *} ${sessions#* $id }" ;;
	esac
done
while [ "$sessions" != ' ' ]; do
	found=
	for stat in /proc/[0-9]*/stat; do
		read -r line <"$stat" || continue
		set -- ${line##*) }
		case $sessions in *" $4 "*) [ "$1" != Z ] && kill -KILL "${line%% *}" && found=yes ;; esac
	done
	[ "$found" ] || break
done
rm -rf "$dir"
`

// reaper is a process that outlives the test and cleans up its processes and files.
type reaper struct {
	cmd   *exec.Cmd
	input io.WriteCloser
}

func startReaper(dir string) (*reaper, error) {
	cmd := exec.Command("sh", "-c", reaperScript, "lab-reaper", dir)
	// A separate session keeps the reaper from receiving the signal that terminates the test.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	input, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	return &reaper{cmd, input}, cmd.Start()
}

func (r *reaper) addSession(sessionID int) error {
	_, err := fmt.Fprintln(r.input, "watch", sessionID)
	return err
}

// removeSession stops tracking an ended session, because an unrelated process may reuse sessionID.
func (r *reaper) removeSession(sessionID int) { _, _ = fmt.Fprintln(r.input, "forget", sessionID) }

func (r *reaper) cleanUp() error {
	_ = r.input.Close()
	return r.cmd.Wait()
}
