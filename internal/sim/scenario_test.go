package sim

import (
	"flag"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/plan/messages"
	"github.com/quorate-io/quorate/internal/plan/step"
	"github.com/quorate-io/quorate/internal/reason"
	"github.com/quorate-io/quorate/internal/recovery"
)

var update = flag.Bool("update", false, "write what the scenarios print into their files")

// TestScenarios plays the transcripts in testdata. A line is a command, a comment, or, after "> ",
// what the command above it printed. The safety rules are checked throughout, and an
// "expect" line fails even under -update.
func TestScenarios(t *testing.T) {
	files, err := filepath.Glob("testdata/*.txt")
	if err != nil || len(files) == 0 {
		t.Fatalf("no scenarios: %v", err)
	}
	for _, file := range files {
		t.Run(strings.TrimSuffix(filepath.Base(file), ".txt"), func(t *testing.T) { runScenario(t, file) })
	}
}

func TestB1AbandonedResetHasNoEffect(t *testing.T) {
	runScenario(t, "testdata/bugs/b1-abandoned-reset.txt")
}

func TestB2ForeignRecordIsNotOverwritten(t *testing.T) {
	runScenario(t, "testdata/bugs/b2-foreign-record.txt")
}

func TestB3ResetNeedsLostQuorumAndIsReversible(t *testing.T) {
	runScenario(t, "testdata/bugs/b3-reset-guards.txt")
}

func TestB4RecoverIgnoresForeignLineage(t *testing.T) {
	runScenario(t, "testdata/bugs/b4-foreign-candidate.txt")
}

func TestB5SpinningEtcdIsReplaced(t *testing.T) { runScenario(t, "testdata/bugs/b5-spinning-etcd.txt") }

func runScenario(t *testing.T, file string) {
	t.Helper()
	want, err := os.ReadFile(file)
	if err != nil {
		t.Fatal(err)
	}
	s := &scenario{t: t}
	for line := range strings.Lines(string(want)) {
		s.play(line)
	}
	if got := s.transcript.String(); *update {
		err = os.WriteFile(file, []byte(got), 0o600)
	} else if got != string(want) {
		err = fmt.Errorf("the transcript changed; review it with -update and git diff. Now:\n%s", got)
	}
	if err != nil {
		t.Fatal(err)
	}
}

type scenario struct {
	*simulator
	t          *testing.T
	transcript strings.Builder
	// printed holds what the current command has printed, so that retries show once.
	printed  []string
	quiet    bool
	snapshot *disk
	// blocker is why the last command did not start.
	blocker reason.Reason
}

var randomID = regexp.MustCompile(`(cluster|member) [0-9a-f]{4,16}\b`)

func (s *scenario) print(text string) {
	text = randomID.ReplaceAllString(text, "$1 X")
	if !s.quiet && !slices.Contains(s.printed, text) {
		s.printed = append(s.printed, text)
		s.transcript.WriteString("> " + text + "\n")
	}
}

func (s *scenario) play(line string) {
	if strings.HasPrefix(line, ">") {
		return
	}
	s.transcript.WriteString(line)
	words := strings.Fields(line)
	if len(words) == 0 || words[0] == "#" {
		return
	}
	s.printed = nil
	if !s.applyFault(words[0], words[1:]) && !s.operate(words[0], words[1:]) && !s.controlChange(words[0], words[1:]) {
		s.command(words[0], words[1:])
	}
	if s.isOver() {
		s.t.Fatalf("%v (skip reason: %q) after:\n%s", s.violation, s.skipReason, &s.transcript)
	}
}

func (s *scenario) named(names []string) []*machine {
	var machines []*machine
	for _, name := range names {
		machines = append(machines, s.machines[(name[0]-'A')%maxMachines])
	}
	return machines
}

func (s *scenario) number(word string) int {
	n, err := strconv.Atoi(word)
	if err != nil {
		s.t.Fatal(err)
	}
	return n
}

// applyFault does something to each of the named machines.
func (s *scenario) applyFault(verb string, names []string) bool {
	do, known := map[string]func(*machine){
		"boot": s.boot, "crash": s.crash, "sigterm": s.terminate, "wipe": s.wipe, "wipe-etcd": s.wipeEtcd, "corrupt": s.corrupt,
		"hang-agent":  func(m *machine) { s.pause(m, true) },
		"wake-agent":  func(m *machine) { s.pause(m, false) },
		"freeze-etcd": func(m *machine) { s.freeze(m, true) },
		"break-etcd":  func(m *machine) { s.breakEtcd(m, true) },
		"mend-etcd":   func(m *machine) { s.breakEtcd(m, false) },
		"fill-disk":   func(m *machine) { m.full = true },
		"load-slowly": func(m *machine) { m.loading = true },
		"finish-load": func(m *machine) { m.loading = false },
		"spin-etcd":   s.spinEtcd, "corrupt-generation": s.corruptGeneration,
		"snapshot": func(m *machine) { s.snapshot = m.disk.clone() },
		"restore":  func(m *machine) { s.replaceDisk(m, s.snapshot) },
		"isolate":  func(m *machine) { s.cut([]*machine{m}, s.machines); s.cut(s.machines, []*machine{m}) },
		"lead":     s.makeLeader,
		"end":      s.endInstance, "delete-volume": s.deleteVolume,
		"notice": func(m *machine) { s.giveNotice(m, 2*time.Minute) },
	}[verb]
	if known {
		for _, m := range s.named(names) {
			do(m)
		}
	}
	return known
}

func (s *scenario) makeLeader(m *machine) {
	if from := s.leader(); from.on != m {
		s.moveLeader(m, step.MoveLeader{From: from.member, To: m.etcd.member})
	}
	s.quiet = true
	s.run(6 * time.Second)
	s.quiet = false
}

// operate sends a request: found to the named agents or to all, the others to the named or the leader's.
func (s *scenario) operate(verb string, args []string) bool {
	request := cluster.AdminRequest{Kind: cluster.RequestKind(verb)}
	var targets []*machine
	switch request.Kind {
	case cluster.RequestBootstrap:
		if targets = s.named(args); targets == nil {
			targets = s.machines
		}
	case cluster.RequestScale:
		request.Size = s.number(args[0])
	case cluster.RequestReplace:
		m, _ := s.leader().membership().InSlot(naming.SlotOfHost(args[0] + "." + naming.Domain))
		request.Member = m.ID
	case "restart":
		request = s.newRollingRestart(false)
	case cluster.RequestPause, cluster.RequestResume:
		targets = s.named(args)
	default:
		return false
	}
	if request.Generation = s.generation(); targets == nil {
		targets = []*machine{s.leader().on}
	}
	for _, m := range targets {
		for m.agent != nil && !m.agent.paused && m.agent.pending != nil {
			s.run(time.Millisecond)
		}
		if rejection := s.sendRequest(m, request); rejection.IsSet() && m.agent != nil {
			s.print("refused: " + messages.Render(rejection))
		}
	}
	return true
}

func (s *scenario) command(verb string, args []string) {
	switch verb {
	case "machines": // machines N size N dns|no-swap|no-dns
		s.simulator = newSimulator(1, s.number(args[2]), s.number(args[0]), args[3] != "no-dns")
		runIf(args[3] == "no-swap", func() { s.dns.noSwap = true })
		s.trace = s.traceStep
	case "form": // boots the machines, and waits in silence for a cluster that the first of them leads
		s.quiet = true
		s.applyFault("boot", args)
		s.run(time.Second)
		s.bootstrapIfNew()
		s.run(5 * time.Second)
		s.makeLeader(s.named(args)[0])
		s.invariants.changes = 0
	case "run":
		d, err := time.ParseDuration(args[0])
		if err != nil {
			s.t.Fatal(err)
		}
		s.run(d)
	case "until": // until MACHINE STEP: stops when the step is decided and not yet taken
		for m, limit := s.named(args[:1])[0], s.now+time.Minute; m.agent.pending == nil || m.agent.pending.Step.Name() != args[1]; s.run(time.Millisecond / 2) {
			if s.now > limit || s.isOver() {
				s.t.Fatalf("%s never decided on %s:\n%s", m.name, args[1], &s.transcript)
			}
		}
	case "cut": // cut A B / C D
		i := slices.Index(args, "/")
		s.cut(s.named(args[:i]), s.named(args[i+1:]))
		s.cut(s.named(args[i+1:]), s.named(args[:i]))
	case "heal":
		s.heal()
	case "peers": // these machines list only each other
		var listed []netip.AddrPort
		for _, m := range s.named(args) {
			listed = append(listed, m.addr)
		}
		for _, m := range s.named(args) {
			m.listed = listed
		}
	case "platform": // platform KIND [auto]
		s.usePlatform(platformKind(args[0]), args[0] == string(pods) || len(args) > 1)
	case "desired":
		s.platform.desired = s.number(args[0])
		s.invariants.recordRequest(cluster.AdminRequest{Kind: cluster.RequestScale, Size: s.platform.desired})
	case "unlist": // unlist [MACHINE [FROM...]]: leaves a machine out of the listings of some, or of all
		for _, m := range s.machines {
			if m.unlisted = nil; len(args) == 1 || len(args) > 1 && slices.Contains(args[1:], m.name) {
				m.unlisted = s.named(args)[0]
			}
		}
	case "swap-pods":
		s.swapPods(s.named(args)[0], s.named(args)[1])
	case "lose-image":
		m := s.named(args)[0]
		s.loseDisk(m)
		m.disk.image = nil
	case "move-disk":
		s.moveDisk(s.named(args)[0], s.named(args)[1])
	case "dns":
		s.dns.down = args[0] == "down"
	case "delete-zone":
		s.dns, s.invariants = newZone(), newInvariants()
	case "fill-quota":
		s.fragmentDatabases()
		s.space = space{history: true, alarm: true}
	case "delete-record":
		s.deleteRecord()
	case "status":
		for _, m := range s.named(args) {
			s.print(m.name + ": " + messages.Render(m.agent.published.Cause))
		}
	case "expect":
		s.expect(args[0], strings.Join(args[1:], " "))
	default:
		s.t.Fatalf("unknown command %q", verb)
	}
}

func (s *scenario) traceStep(m *machine, text string) {
	if !strings.HasPrefix(text, "check:") && !strings.HasPrefix(text, "publish:") {
		s.print(m.name + " " + text)
	}
}

func (s *scenario) expect(what, want string) {
	var got string
	switch what {
	case "healed":
		got = s.findProblem()
	case "changes":
		got = strconv.Itoa(s.invariants.changes)
	case "clusters":
		got = strconv.Itoa(len(s.invariants.acknowledged))
	case "record":
		if record, _ := s.dns.sets.Record(naming); record != nil {
			got = string(record.State)
		}
	case "command": // expect command committed|CODE
		got = s.describeCommand(reason.Code(want))
	case "generation":
		got = fmt.Sprint(s.leader().identity.Generation)
	case "quarantined":
		for _, m := range s.machines {
			if len(m.disk.quarantined) > 0 {
				got = strings.TrimSpace(got + " " + m.name)
			}
		}
	case "running":
		var names []string
		for _, m := range s.machines {
			if m.etcd != nil {
				names = append(names, m.name)
			}
		}
		got = strings.Join(names, " ")
	default:
		s.t.Fatalf("cannot expect %q", what)
	}
	if got != want {
		s.t.Fatalf("%s: got %q, want %q, after:\n%s%s", what, got, want, &s.transcript, s.describeAgents())
	}
}

// controlChange runs the verbs for `recover`, `restore`, `reset` and the takeover check.
func (s *scenario) controlChange(verb string, args []string) bool {
	sources := map[string]cluster.Source{"recover": cluster.SourceLocalData, "restore-backup": cluster.SourceBackup, "reset": cluster.SourceEmpty}
	switch verb {
	case "recover", "restore-backup", "reset": // VERB [--force] [--isolated] [MACHINE that the operator reaches...]
		request := recovery.Request{Source: sources[verb], Force: slices.Contains(args, "--force"), Isolated: slices.Contains(args, "--isolated")}
		reachable := s.named(slices.DeleteFunc(args, func(arg string) bool { return strings.HasPrefix(arg, "--") }))
		if reachable == nil {
			reachable = s.machines
		}
		_, s.blocker = s.startCommand(request, reachable)
	case "until-phase": // stops when the requests of the phase are about to be sent
		phase := map[string]recovery.Phase{"staging": recovery.Staging, "reserving": recovery.Reserving, "committing": recovery.Committing}[args[0]]
		for s.lastCommand().Phase() < phase && !s.isOver() {
			s.run(time.Millisecond / 2)
		}
	case "cancel-command":
		s.cancelCommand(s.lastCommand())
	case "kill-command":
		s.killCommand(s.lastCommand())
	case "backups":
		s.store = newStore()
	case "store":
		s.store.down = args[0] == "down"
	case "add-network": // empty machines J, K and so on, which the following lines refer to
		s.simulator = s.addNetwork(s.size, s.size)
	case "clone-network":
		s.simulator = s.cloneNetwork()
	case "network":
		s.simulator = s.networks[s.number(args[0])]
	default:
		return false
	}
	return true
}

// describeCommand returns want if the last command failed with that code, and otherwise its outcome.
func (s *scenario) describeCommand(want reason.Code) string {
	failure := s.blocker
	if !failure.IsSet() {
		if s.lastCommand().Phase() == recovery.Committed {
			return "committed"
		}
		failure = s.lastCommand().Failure()
	}
	if failure.Has(want) {
		return string(want)
	}
	return "not committed: " + messages.Render(failure)
}
