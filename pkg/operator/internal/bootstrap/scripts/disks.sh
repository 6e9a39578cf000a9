# mount_disk SERIAL FILESYSTEM PATH formats a disk if it is blank, and mounts it.
mount_disk() {
  for _ in $(seq 60); do
    disk=$(lsblk -dnpo NAME,SERIAL | awk -v serial="$1" '$2 == serial { print $1 }')
    [ -z "$disk" ] || break
    sleep 1
  done
  [ -n "$disk" ] || { echo "karpenter: no disk has the serial $1" >&2; return 1; }

  # Only status 2 means blank. Discarding is slow on a rack, and a blank disk does not need it.
  status=0
  blkid -p "$disk" >/dev/null || status=$?
  case $status,$2 in
    0,*) ;;
    2,xfs) mkfs.xfs -q -K "$disk" ;;
    2,ext4) mkfs.ext4 -q -E nodiscard "$disk" ;;
    *) echo "karpenter: cannot probe $disk" >&2; return 1 ;;
  esac

  # Of a partitioned disk, take the largest file system.
  udevadm settle
  volume=$(lsblk -nlpo NAME,FSTYPE -x SIZE "$disk" | awk 'NF == 2 { name = $1 } END { print name }')
  mkdir -p "$3"
  mountpoint -q "$3" || mount "${volume:-$disk}" "$3"
}

# move_to_disk PATH DIRECTORY... backs each directory with the disk at PATH, keeping what the image put there.
move_to_disk() {
  root=$1
  shift
  running=
  for unit in containerd crio; do
    if systemctl -q is-active "$unit"; then
      systemctl stop "$unit"
      running="$running $unit"
    fi
  done
  for directory; do
    mkdir -p "$directory"
    if [ ! -d "$root$directory" ]; then
      mkdir -p "$root$directory.new"
      cp -a "$directory/." "$root$directory.new"
      mv "$root$directory.new" "$root$directory"
    fi
    mountpoint -q "$directory" || mount --bind "$root$directory" "$directory"
  done
  for unit in $running; do
    systemctl --no-block start "$unit"
  done
}
