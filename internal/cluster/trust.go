package cluster

// Fingerprint identifies a CA by its key.
type Fingerprint string

// CARole is the kind of certificates that a CA signs.
type CARole string

// The CA roles. Agents and members have the same CA, except in an adopted cluster.
const (
	ForClients CARole = "clients"
	ForAgents  CARole = "agents"
	ForMembers CARole = "members"
)

// Trust describes the CAs that a machine uses.
type Trust struct {
	CAs map[CARole]CAUse `json:"cas"`
	// Shared means that etcd's peer port accepts client certificates, as kubeadm's does.
	Shared bool `json:"shared,omitempty"`
	// Problem is why the agent could not load its --pki directory.
	Problem string `json:"problem,omitempty"`
}

// CAUse is how a machine uses the CAs of one role.
type CAUse struct {
	// Signers are the CAs that signed the certificates which the machine presents.
	Signers []Fingerprint `json:"signers"`
	Trusted []Fingerprint `json:"trusted"`
	// Loaded are the CAs that its etcd read at startup. It is empty while etcd is stopped.
	Loaded []Fingerprint `json:"loaded,omitempty"`
}
