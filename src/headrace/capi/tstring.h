/* The elements of string tensors. Made by Headrace, with the layout that TensorFlow uses. */
#ifndef TENSORFLOW_CORE_PLATFORM_CTSTRING_H_
#define TENSORFLOW_CORE_PLATFORM_CTSTRING_H_

#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "Headrace needs a little-endian processor."
#endif

/* Where the bytes are: in the struct, on the heap, at a distance from the struct, or borrowed. */
typedef enum TF_TString_Type {
  TF_TSTR_SMALL, TF_TSTR_LARGE, TF_TSTR_OFFSET, TF_TSTR_VIEW, TF_TSTR_TYPE_MASK = 3
} TF_TString_Type;

enum { TF_TString_SmallCapacity = 22 };

/* Counts the views of some borrowed bytes. */
typedef struct TStringOwnerCApi {
  void (*ref)(struct TStringOwnerCApi* self);
  bool (*unref)(struct TStringOwnerCApi* self);
  void* obj;
} TStringOwnerCApi;

/* Each `size` is four times the length, plus the type. All zeros is the empty string. */
typedef struct TF_TString {
  union {
    struct { uint8_t size; char str[TF_TString_SmallCapacity + 1]; } smll;
    struct { size_t size, cap; char* ptr; } large;
    struct { uint32_t size, offset, count; } offset;
    struct { size_t size; const char* ptr; TStringOwnerCApi* owner_ref; } view;
  } u;
} TF_TString;

static inline void TF_TString_Init(TF_TString* s) { memset(s, 0, sizeof *s); }

static inline TF_TString_Type TF_TString_GetType(const TF_TString* s) {
  return (TF_TString_Type)(s->u.smll.size & TF_TSTR_TYPE_MASK);
}

static inline size_t TF_TString_GetSize(const TF_TString* s) {
  TF_TString_Type type = TF_TString_GetType(s);
  if (type == TF_TSTR_SMALL) return s->u.smll.size / 4;
  return (type == TF_TSTR_OFFSET ? s->u.offset.size : s->u.large.size) / 4;
}

/* How long it can get without allocating. A string that does not own its bytes has no room. */
static inline size_t TF_TString_GetCapacity(const TF_TString* s) {
  TF_TString_Type type = TF_TString_GetType(s);
  if (type == TF_TSTR_SMALL) return TF_TString_SmallCapacity;
  return type == TF_TSTR_LARGE ? s->u.large.cap : 0;
}

static inline const char* TF_TString_GetDataPointer(const TF_TString* s) {
  TF_TString_Type type = TF_TString_GetType(s);
  if (type == TF_TSTR_SMALL) return s->u.smll.str;
  if (type == TF_TSTR_OFFSET) return (const char*)s + s->u.offset.offset;
  return type == TF_TSTR_LARGE ? s->u.large.ptr : s->u.view.ptr;
}

/* Lets go of the bytes, and leaves the empty string. */
static inline void TF_TString_Dealloc(TF_TString* s) {
  TF_TString_Type type = TF_TString_GetType(s);
  if (type == TF_TSTR_LARGE) free(s->u.large.ptr);
  if (type == TF_TSTR_VIEW && s->u.view.owner_ref) s->u.view.owner_ref->unref(s->u.view.owner_ref);
  TF_TString_Init(s);
}

/* Not part of the API. Gives `s` room of its own, holding `size` bytes that it may own now. */
static inline char* TF_TString_Rehouse_(TF_TString* s, size_t room, const char* from, size_t size) {
  TF_TString old = *s;
  char* bytes = s->u.smll.str;
  if (room > TF_TString_SmallCapacity) {
    if (room > SIZE_MAX / 4 || !(bytes = (char*)malloc((room | 15) + 1))) abort();
  }
  if (size) memmove(bytes, from, size);
  bytes[size] = '\0';
  if (room > TF_TString_SmallCapacity) {
    s->u.large.size = size * 4 + TF_TSTR_LARGE;
    s->u.large.cap = room | 15;
    s->u.large.ptr = bytes;
  } else {
    s->u.smll.size = (uint8_t)(size * 4);
  }
  TF_TString_Dealloc(&old);
  return bytes;
}

/* Changes the length, and returns the bytes, of which any new ones are yet to be written. */
static inline char* TF_TString_ResizeUninitialized(TF_TString* s, size_t size) {
  size_t before = TF_TString_GetSize(s);
  char* bytes = (char*)TF_TString_GetDataPointer(s);
  if (size <= TF_TString_SmallCapacity || size > TF_TString_GetCapacity(s)) {
    bytes = TF_TString_Rehouse_(s, size, bytes, size < before ? size : before);
  }
  if (size <= TF_TString_SmallCapacity) s->u.smll.size = (uint8_t)(size * 4);
  else s->u.large.size = size * 4 + TF_TSTR_LARGE;
  bytes[size] = '\0';
  return bytes;
}

static inline char* TF_TString_Resize(TF_TString* s, size_t size, char padding) {
  size_t before = TF_TString_GetSize(s);
  char* bytes = TF_TString_ResizeUninitialized(s, size);
  if (size > before) memset(bytes + before, padding, size - before);
  return bytes;
}

/* The bytes, copied first if they are borrowed. */
static inline char* TF_TString_GetMutableDataPointer(TF_TString* s) {
  if (TF_TString_GetCapacity(s)) return (char*)TF_TString_GetDataPointer(s);
  return TF_TString_ResizeUninitialized(s, TF_TString_GetSize(s));
}

static inline void TF_TString_Reserve(TF_TString* s, size_t room) {
  size_t size = TF_TString_GetSize(s);
  if (room <= TF_TString_SmallCapacity || room <= TF_TString_GetCapacity(s)) return;
  TF_TString_Rehouse_(s, room > size ? room : size, TF_TString_GetDataPointer(s), size);
}

/* Reserves at least twice the present room, if that is too little. */
static inline void TF_TString_ReserveAmortized(TF_TString* s, size_t room) {
  size_t now = TF_TString_GetCapacity(s);
  if (room > now) TF_TString_Reserve(s, room > 2 * now ? room : 2 * now);
}

static inline void TF_TString_Copy(TF_TString* s, const char* from, size_t size) {
  TF_TString_Rehouse_(s, size, from, size);
}

static inline void TF_TString_AppendN(TF_TString* s, const char* from, size_t size) {
  size_t before = TF_TString_GetSize(s);
  if (!size) return;
  TF_TString_ReserveAmortized(s, before + size);
  memcpy(TF_TString_ResizeUninitialized(s, before + size) + before, from, size);
}

static inline void TF_TString_Append(TF_TString* s, const TF_TString* from) {
  size_t before = TF_TString_GetSize(s), size = TF_TString_GetSize(from);
  TF_TString_ReserveAmortized(s, before + size);
  char* bytes = TF_TString_ResizeUninitialized(s, before + size);
  if (size) memcpy(bytes + before, TF_TString_GetDataPointer(from), size);
}

/* Borrows the bytes, which must outlive the string unless an owner counts its views. */
static inline void TF_TString_AssignViewWithOwner(TF_TString* s, const char* from, size_t size,
                                                  TStringOwnerCApi* owner) {
  if (owner) owner->ref(owner);
  TF_TString_Dealloc(s);
  s->u.view.size = size * 4 + TF_TSTR_VIEW;
  s->u.view.ptr = from;
  s->u.view.owner_ref = owner;
}

static inline void TF_TString_AssignView(TF_TString* s, const char* from, size_t size) {
  TF_TString_AssignViewWithOwner(s, from, size, NULL);
}

/* Copies the bytes if `from` owns them, and borrows them too if it does not. */
static inline void TF_TString_Assign(TF_TString* s, const TF_TString* from) {
  const char* bytes = TF_TString_GetDataPointer(from);
  size_t size = TF_TString_GetSize(from);
  bool is_view = TF_TString_GetType(from) == TF_TSTR_VIEW;
  if (s == from) return;
  if (TF_TString_GetCapacity(from)) TF_TString_Copy(s, bytes, size);
  else TF_TString_AssignViewWithOwner(s, bytes, size, is_view ? from->u.view.owner_ref : NULL);
}

/* Like TF_TString_Assign, but takes over bytes that are on the heap or borrowed. */
static inline void TF_TString_Move(TF_TString* s, TF_TString* from) {
  TF_TString_Type type = TF_TString_GetType(from);
  if (s == from || type == TF_TSTR_SMALL || type == TF_TSTR_OFFSET) {
    TF_TString_Assign(s, from);
  } else {
    TF_TString_Dealloc(s);
    *s = *from;
    TF_TString_Init(from);
  }
}

#endif
