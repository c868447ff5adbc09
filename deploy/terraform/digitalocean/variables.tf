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

variable "zone" {
  description = "The DigitalOcean domain that holds the cluster's domain, such as example.org."
  type        = string

  validation {
    condition     = endswith(".${local.domain}", ".${lower(trimsuffix(var.zone, "."))}")
    error_message = "domain is not in zone: give the domain that `doctl compute domain list` shows, such as example.org for etcd.example.org."
  }
}

variable "region" {
  description = "The region, such as fra1."
  type        = string
}

variable "vpc_id" {
  description = "The VPC. Null takes the region's default one."
  type        = string
  default     = null
}

variable "agent_token" {
  description = "A token for the agents, with only the scopes in docs/digitalocean.md. Never the one that runs this module."
  type        = string
  sensitive   = true
}

variable "spaces_key" {
  description = "For backup_bucket: a Spaces key that may read, write and delete in that bucket."
  type        = object({ id = string, secret = string })
  default     = null
  sensitive   = true

  validation {
    condition     = var.backup_bucket == null || var.spaces_key != null
    error_message = "backup_bucket needs spaces_key."
  }
}

variable "ssh" {
  description = "How the secrets reach a new droplet: the IDs or fingerprints of your keys at DigitalOcean, one of which is in your SSH agent; the CIDRs that you connect from; and whether to use the droplet's VPC address."
  type        = object({ keys = list(string), from = list(string), private = optional(bool, false) })

  validation {
    condition     = length(var.ssh.keys) > 0 && length(var.ssh.from) > 0
    error_message = "ssh needs a key, and the CIDR of the machine that runs this module."
  }
}

variable "droplet_size" {
  description = "The droplets' size."
  type        = string
  default     = "s-2vcpu-4gb"
}

variable "image" {
  description = "An image with systemd, cloud-init and curl."
  type        = string
  default     = "ubuntu-24-04-x64"
}
