package step

// The names are label values of quorate_steps_total, so they must not change.

func (Save) Name() string               { return "store" }
func (SaveCounter) Name() string        { return "count" }
func (AcceptAssignment) Name() string   { return "take-seat" }
func (QuarantineData) Name() string     { return "set-aside" }
func (InstallImage) Name() string       { return "plant" }
func (DiscardImage) Name() string       { return "discard" }
func (Exit) Name() string               { return "exit" }
func (StartEtcd) Name() string          { return "start-etcd" }
func (StopEtcd) Name() string           { return "stop-etcd" }
func (StopForMaintenance) Name() string { return "step-out" }
func (AcceptPermit) Name() string       { return "accept-permit" }
func (Resolve) Name() string            { return "resolve" }
func (MoveLeader) Name() string         { return "move-leader" }
func (Check) Name() string              { return "check" }
func (DisarmAlarm) Name() string        { return "disarm" }
func (RaiseAlarm) Name() string         { return "raise-alarm" }
func (Compact) Name() string            { return "compact" }
func (CompareData) Name() string        { return "compare" }
func (BackUpForUpgrade) Name() string   { return "back-up" }
func (BackUp) Name() string             { return "scheduled-backup" }
func (ListBackups) Name() string        { return "list-backups" }
func (ListMachines) Name() string       { return "list-machines" }
func (ReadZone) Name() string           { return "read-zone" }
func (WriteZone) Name() string          { return "write-zone" }
func (SyncChannel) Name() string        { return "sync-channel" }
func (r Reconfigure) Name() string      { return string(r.Kind) }
