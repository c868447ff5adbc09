variable "domain" {
  description = "The domain under which the members' names live, such as etcd.example.org."
  type        = string
}

variable "size" {
  description = "The number of voters: 1, 3, 5 or 7."
  type        = number
  default     = 3
}

variable "name" {
  description = "Names and tags everything that the module makes. Each cluster needs its own."
  type        = string
  default     = "quorate"

  validation {
    condition     = can(regex("^[a-z][a-z0-9-]{0,20}[a-z0-9]$", var.name))
    error_message = "name must be 2 to 22 lower-case letters, digits and hyphens, and start with a letter."
  }
}

variable "binary" {
  description = "Where the machines download quorate, and its SHA-256."
  type        = object({ url = string, sha256 = string })
}

variable "pki_dir" {
  description = "The directory that `quorate init` made. Its keys reach the machines, and stay out of user data and the state."
  type        = string
}

variable "volume_gib" {
  description = "The size of each member's volume. Null keeps the data on the machines' own disks."
  type        = number
  default     = null
}

variable "spares" {
  description = "Machines that wait to replace a failed member: 0 or 1. Not for volumes."
  type        = number
  default     = 0

  validation {
    condition     = var.spares == 0 || var.spares == 1 && var.volume_gib == null
    error_message = "spares must be 0 or 1, and 0 with volumes, where a member waits for its own disk."
  }
}

variable "backup_bucket" {
  description = "The name of a bucket to create for backups. Null takes none."
  type        = string
  default     = null
}

variable "client_cidrs" {
  description = "Who may reach etcd's client port, 2379."
  type        = list(string)
  default     = []
}

variable "admin_cidrs" {
  description = "Who may also reach the metrics and the agents, on 2381 and 2382."
  type        = list(string)
  default     = []
}

variable "settings" {
  description = "More of the agent's settings, by their flags' names, such as { slot-name = \"prod-etcd-%d\" }."
  type        = map(string)
  default     = {}
}

variable "zone_id" {
  description = "The ID of the Route 53 hosted zone, public or private, that holds the domain."
  type        = string

  validation {
    condition     = can(regex("^(/HOSTEDZONE/)?[A-Z0-9]{1,32}$", upper(trimspace(var.zone_id))))
    error_message = "zone_id must be the hosted zone's ID, such as Z0123456789ABCDEFGHIJ, and not its name: `aws route53 list-hosted-zones` shows both."
  }
}

variable "subnet_ids" {
  description = "Subnets of one VPC, each in another availability zone, with a way out to AWS's APIs and the binary."
  type        = list(string)

  validation {
    condition     = length(var.subnet_ids) > 0
    error_message = "subnet_ids needs a subnet, and three to survive the loss of a zone."
  }
}

variable "instance_type" {
  description = "The machines' type."
  type        = string
  default     = "m7i.large"
}

variable "image_id" {
  description = "An image with systemd, cloud-init, curl and the AWS CLI. Null takes the latest Amazon Linux 2023 for x86-64."
  type        = string
  default     = null
}

variable "disk_gib" {
  description = "The size of each machine's own disk."
  type        = number
  default     = 30
}
