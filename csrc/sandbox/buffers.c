/* Operands between guard zones, with canaries in their gaps. */
#include "sandbox.h"

#include <string.h>
#include <sys/mman.h>

/* In a buffer larger than this, canaries cover only a margin on each side of a run. */
enum { FULLY_WATCHED = 1 << 20, MARGIN = 256 };
enum { POPULATE_WRITE = 23 }; /* advice that older headers lack, and older kernels refuse */

struct buffer *buffers;
int64_t buffer_count;

int64_t buffer_at(uintptr_t address) {
  for (int64_t b = 0; b < buffer_count; b++) {
    uintptr_t from_guard = address - (uintptr_t)buffers[b].memory + GUARD_BYTES;
    if (from_guard < (uintptr_t)(buffers[b].length + 2 * GUARD_BYTES)) return b;
  }
  return -1;
}

static uint8_t *reserve(int64_t length, int protection) {
  void *memory = mmap(NULL, length, protection, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (memory == MAP_FAILED) fail(NOT_LOADED, 0, 0, 0, NULL, "its operands do not fit in memory");
  return memory;
}

static void watch(uint8_t *from, uint8_t *to, int check) {
  uint8_t canary = settings.canary;
  if (from >= to) return;
  if (!check) memset(from, canary, to - from);
  if (!check || (*from == canary && !memcmp(from, from + 1, to - from - 1))) return;
  while (*from == canary) from++;
  fail(CANARY, (uintptr_t)from, 1, 1, NULL, "");
}

/* Sets the bytes between runs to the canary, or checks that they still are. */
static void canaries(const struct buffer *b, int check) {
  for (int64_t r = 0; settings.canary != NO_CANARY && r <= b->run_count; r++) {
    uint8_t *from = b->memory + (r ? b->runs[2 * r - 2] + b->runs[2 * r - 1] : 0);
    uint8_t *to = b->memory + (r < b->run_count ? b->runs[2 * r] : b->length);
    if (b->length > FULLY_WATCHED && to - from > 2 * MARGIN) {
      watch(from, from + MARGIN, check);
      from = to - MARGIN;
    }
    watch(from, to, check);
  }
}

void check_canaries(void) {
  for (struct buffer *b = buffers; b < buffers + buffer_count; b++)
    if (b->is_writable) canaries(b, 1);
}

void map_buffer(struct buffer *b, void (*fill)(void *to, size_t size)) {
  b->memory = reserve(b->length + 2 * GUARD_BYTES, PROT_NONE) + GUARD_BYTES;
  if (mprotect(b->memory, b->length, PROT_READ | PROT_WRITE))
    fail(NOT_LOADED, 0, 0, 0, NULL, "its operands do not fit in memory");
  /* All its pages will be written, and one call is cheaper than a fault for each. */
  if (b->length <= FULLY_WATCHED) madvise(b->memory, b->length, POPULATE_WRITE);
  b->reach = settings.traced ? reserve(3 * b->length, PROT_READ | PROT_WRITE) : NULL;
  if (b->reach) b->was_read = b->reach + b->length, b->is_slack = b->was_read + b->length;
  for (int64_t r = 0; r < b->run_count; r++) {
    int64_t offset = b->runs[2 * r], size = b->runs[2 * r + 1];
    fill(b->memory + offset, size);
    if (!b->reach) continue;
    memset(b->reach + offset, 255, size);
    for (int64_t left = 1; left <= size && left < 255; left++) b->reach[offset + size - left] = left;
    memset(b->is_slack + offset + size, 1, b->slack);
  }
  canaries(b, 0);
  /* Without canaries the gaps are part of the operand, and the kernel will touch all of them. */
  if (settings.canary == NO_CANARY) madvise(b->memory, b->length, MADV_HUGEPAGE);
  if (!b->is_writable) mprotect(b->memory, b->length, PROT_READ);
}

void seal_buffer(struct buffer *b) {
  b->is_sealed = 1;
  mprotect(b->memory, b->length, PROT_READ);
}

void unmap_buffer(struct buffer *b) {
  munmap(b->memory - GUARD_BYTES, b->length + 2 * GUARD_BYTES);
  if (b->reach) munmap(b->reach, 3 * b->length);
}
