package reason

// Reasons about the DNS records and the takeover check.
const (
	RecordName             Code = "record-name"
	Publishing             Code = "publishing"
	RecordNamesOther       Code = "record-names-other"
	TakeoverPending        Code = "takeover-pending"
	TakeoverRejected       Code = "takeover-rejected"
	TakeoverUnverifiable   Code = "takeover-unverifiable"
	ChannelNotConfigured   Code = "channel-not-configured"
	NoOwnerDocument        Code = "no-owner-document"
	OwnedByLaterGeneration Code = "owned-by-later-generation"
	ChangeFailsTakeover    Code = "change-fails-takeover"
	OwnedByOtherMachines   Code = "owned-by-other-machines"
	RejectedTakeover       Code = "rejected-takeover"
	CheckingStoreOwner     Code = "checking-store-owner"
	ClearingRejection      Code = "clearing-rejection"
)
