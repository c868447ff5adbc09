package doctor

// Agent holds the results of an agent's preflight checks on this machine. Each error states how to fix it.
type Agent struct {
	// Settings, if not nil, prevented the other checks from running.
	Settings error
	// Running is true if an agent is using the data directory and the ports.
	Running                                      bool
	Etcd, DataDir, Certificates, Ports, Provider error
	HasTLS, HasProvider                          bool
	Platform                                     error
	HasPlatform                                  bool
	Store                                        error
	HasStore                                     bool
	FreeBytes                                    int64
	InMemory, ClockSynchronized                  bool
}

var (
	agentSettings     = &findingCode{id: "agent-settings", meaning: "The agent refuses a setting, or the etcd binary or flags."}
	agentDataDir      = &findingCode{id: "agent-data-dir", meaning: "The data directory is not writable, not mounted, or holds something else."}
	agentDisk         = &findingCode{id: "agent-disk", meaning: "The data directory is in memory, or lacks room for a full database and its copy during defragmentation."}
	agentCertificates = &findingCode{id: "agent-certificates", meaning: "The `--pki` directory cannot serve this cluster, at this machine's time."}
	agentPlatform     = &findingCode{id: "agent-platform", meaning: "The cloud refuses the agent's calls, does not list this machine, or has no volume for it."}
	agentPorts        = &findingCode{id: "agent-ports", meaning: "The machine's address cannot be told, or a port is taken."}
	agentProvider     = &findingCode{id: "agent-dns-provider", meaning: "The DNS provider is out of reach, or refuses the key or this machine's clock."}
	agentStore        = &findingCode{id: "agent-backup-store", meaning: "The backup store cannot be listed from this machine, or its directory does not exist."}
	agentClock        = &findingCode{id: "agent-clock", meaning: "The clock is not synchronized."}
)

var agentChecks = []check{
	{"the agent takes its settings", []*findingCode{agentSettings}, checkAgentSettings},
	{"the data directory can be used", []*findingCode{agentDataDir, agentDisk}, withAgent(checkAgentDataDir)},
	{"the certificates can be used", []*findingCode{agentCertificates}, withAgent(checkAgentCertificates)},
	{"the platform lists this machine", []*findingCode{agentPlatform}, withAgent(checkAgentPlatform)},
	{"the ports are free", []*findingCode{agentPorts}, withAgent(checkAgentPorts)},
	{"the DNS provider allows writes", []*findingCode{agentProvider}, withAgent(checkAgentProvider)},
	{"the backup store can be listed", []*findingCode{agentStore}, withAgent(checkAgentStore)},
	{"the clock is synchronized", []*findingCode{agentClock}, withAgent(checkAgentClock)},
}

const (
	agentIsRunning safeText = "an agent is running"
	// minFreeBytes is enough for a database at etcd's default quota of 2 GiB, its copy, and the WAL.
	minFreeBytes = 5 << 30
)

func withAgent(run func(*Agent, *checkResult)) func(*topology, *checkResult) {
	return func(topo *topology, result *checkResult) {
		if topo.Agent.Settings != nil {
			result.skip("first fix %v", agentSettings.id)
			return
		}
		run(topo.Agent, result)
	}
}

func (result *checkResult) reportFailure(kind *findingCode, summary safeText, err error, flags safeText) {
	if err != nil {
		result.addFinding(kind, Error, "%v", summary).addEvidence("%v", err).addFixNote("Do as that says. The settings concerned are %v.", flags)
	}
}

func checkAgentSettings(topo *topology, result *checkResult) {
	result.reportFailure(agentSettings, "the agent would refuse its settings", topo.Agent.Settings, "in the --config file")
	result.reportFailure(agentSettings, "the agent could not run etcd", topo.Agent.Etcd, "etcd-binary and etcd-flags")
}

func checkAgentDataDir(a *Agent, result *checkResult) {
	result.detail = safeSprintf("%v free", formatMiB(a.FreeBytes))
	result.reportFailure(agentDataDir, "the agent could not use its data directory", a.DataDir, "data-dir and require-mount")
	if a.InMemory {
		result.addFinding(agentDisk, Warning, "the data directory is in memory, so a power cut on all machines loses the cluster").
			addEvidence("its file system is tmpfs").addFixNote("Put data-dir on a disk.")
	} else if a.FreeBytes < minFreeBytes {
		result.addFinding(agentDisk, Warning, "the disk could fill up before etcd reaches its quota").
			addEvidence("%v is free", formatMiB(a.FreeBytes)).addFixNote("Leave %v free for the default quota.", formatMiB(minFreeBytes))
	}
}

func checkAgentCertificates(a *Agent, result *checkResult) {
	if !a.HasTLS {
		result.skip("plain text")
	}
	result.reportFailure(agentCertificates, "the agent could not use its certificates", a.Certificates, "pki and domain")
}

func checkAgentPlatform(a *Agent, result *checkResult) {
	if !a.HasPlatform {
		result.skip("no cloud in --peers")
	}
	result.reportFailure(agentPlatform, "the agent could not find its machines or volumes", a.Platform, "peers and volumes")
}

func checkAgentPorts(a *Agent, result *checkResult) {
	if a.Platform != nil && a.Ports != nil {
		// The address comes from the platform.
		result.skip("first fix %v", agentPlatform.id)
		return
	}
	if a.Running {
		result.skip(agentIsRunning)
	}
	result.reportFailure(agentPorts, "the agent could not listen", a.Ports, "address, peers, dns-listen and the four ports")
}

func checkAgentProvider(a *Agent, result *checkResult) {
	if !a.HasProvider {
		result.skip("no --dns")
	}
	result.reportFailure(agentProvider, "the agent could not publish its records", a.Provider, "dns and domain")
}

func checkAgentStore(a *Agent, result *checkResult) {
	if !a.HasStore {
		result.skip("no --backup")
	}
	result.reportFailure(agentStore, "the agent could not see its backups", a.Store, "backup")
}

func checkAgentClock(a *Agent, result *checkResult) {
	if !a.ClockSynchronized {
		// Virtual machines often get their time from the host, and the kernel still reports an unsynchronized clock.
		result.skip("the kernel knows of no time source")
		result.addFinding(agentClock, Info, "the clock may drift, and certificates and signed DNS updates depend on it").
			addEvidence("the kernel reports its clock as unsynchronized").addFixNote("Unless a hypervisor sets the time:").addFixStep("timedatectl set-ntp true")
	}
}
