package cluster

import "slices"

// EtcdState is the lifecycle state of the agent's local etcd.
type EtcdState string

const (
	// EtcdStopped means that there is no process.
	EtcdStopped EtcdState = "stopped"
	// EtcdStarting means that the process has not served yet: it is loading data, or waiting for a quorum.
	EtcdStarting EtcdState = "starting"
	// EtcdServing means that the process answers on its client port, with or without a leader.
	EtcdServing EtcdState = "serving"
	// EtcdUnresponsive means that the process served earlier and does not answer now.
	EtcdUnresponsive EtcdState = "unresponsive"
)

// Activity is a reason for which etcd does not serve. Each has a timeout, after which it is no longer reported.
type Activity string

// The activities.
const (
	ActivityLoading     Activity = "loading"
	ActivityAwaitingDNS Activity = "awaiting-dns"
	ActivityUsingPermit Activity = "using-permit"
	ActivityBackingUp   Activity = "backing-up"
)

// Etcd is an agent's observation of its local etcd.
type Etcd struct {
	State     EtcdState `json:"state"`
	Leader    ID        `json:"leader,omitempty"`
	Committed uint64    `json:"committed,omitempty"`
	Applied   uint64    `json:"applied,omitempty"`
	DBSize    int64     `json:"dbSize,omitempty"`
	Revision  int64     `json:"revision,omitempty"`
	DBInUse   int64     `json:"dbInUse,omitempty"`
	Version   string    `json:"version,omitempty"`
	Alarms    []Alarm   `json:"alarms,omitempty"`
	// Denied means that etcd auth rejects the agent's requests, so the other fields are unknown.
	Denied bool `json:"denied,omitempty"`
	// Working means that etcd does not serve for a known reason, which Activity gives. Such a member is not treated as failed.
	Working  bool     `json:"working,omitempty"`
	Activity Activity `json:"activity,omitempty"`
	// Stalled means that etcd has the data that it needs to serve, and would serve sooner after a restart.
	Stalled bool `json:"stalled,omitempty"`
	// Failure is the cause of the last exit. It is cleared once etcd has run stably again.
	Failure      string `json:"failure,omitempty"`
	Corrupt      bool   `json:"corrupt,omitempty"`
	CrashLooping bool   `json:"crashLooping,omitempty"`
}

// Alarm is one of etcd's alarms. Either kind stops writes on every member.
type Alarm struct {
	Member ID `json:"member"`
	// Corrupt is true for a CORRUPT alarm, and false for a NOSPACE alarm.
	Corrupt bool `json:"corrupt,omitempty"`
}

// HasNoSpaceAlarm reports whether a NOSPACE alarm is active.
func (e Etcd) HasNoSpaceAlarm() bool {
	return slices.ContainsFunc(e.Alarms, func(alarm Alarm) bool { return !alarm.Corrupt })
}

// HasCorruptAlarmFor reports whether an active CORRUPT alarm names member. An alarm that names no member has ID zero.
func (e Etcd) HasCorruptAlarmFor(member ID) bool {
	return slices.Contains(e.Alarms, Alarm{Member: member, Corrupt: true})
}

// HasAnyCorruptAlarm reports whether a CORRUPT alarm is active.
func (e Etcd) HasAnyCorruptAlarm() bool {
	return slices.ContainsFunc(e.Alarms, func(alarm Alarm) bool { return alarm.Corrupt })
}
