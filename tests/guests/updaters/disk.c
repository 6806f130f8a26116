/* Preloaded into update_engine, whose guest has two files for partitions and may mount nothing. */
#include <stdbool.h>
#include <stdio.h>
#include <sys/types.h>
#include <unistd.h>

dev_t rootdev_devt_from_mountpoint(const char *mountpoint) { return 1; }

/* Names the partition that was booted. */
int rootdev_wrapper(char *path, size_t size, bool full, bool strip, dev_t *device, const char *search, const char *dev) {
  char name[16] = "";
  FILE *file = fopen("/var/lab/booted", "r");
  if (!file) return -1;
  bool is_read = fgets(name, sizeof name, file);
  fclose(file);
  snprintf(path, size, "/dev/%s", name);
  return is_read ? 0 : -1;
}

/* It mounts the new partition only to run the post-install step on it. */
int mount(const char *source, const char *target, const char *type, unsigned long flags, const void *data) {
  char path[4096];
  snprintf(path, sizeof path, "%s/postinst", target);
  return symlink("/usr/lib/lab-postinst", path);
}

int umount(const char *target) {
  char path[4096];
  snprintf(path, sizeof path, "%s/postinst", target);
  return unlink(path);
}
