package lab

import "path/filepath"

// raceEnvVar returns a GORACE variable that writes data race reports to files, because a killed process cannot report a
// race in its exit status. It has no effect without the race detector.
func (l *Lab) raceEnvVar() string {
	return "GORACE=atexit_sleep_ms=0 log_path=" + filepath.Join(l.Dir, "race")
}

func (l *Lab) reportRaces() {
	reports, _ := filepath.Glob(filepath.Join(l.Dir, "race.*"))
	for _, report := range reports {
		l.t.Errorf("lab: a program had a data race:\n%s", readLog(report))
	}
}
