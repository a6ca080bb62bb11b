/*
 * Stands between UCX and four socket calls, for which UCX has no setting. Its sockets are then
 * closed on exec from their first instant, and we learn where it listens and where it would dial.
 *
 * Only libucs's own table of imports changes. No code does, and no other library is affected.
 */
#include <errno.h>
#include <link.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "plugin/base/error.h"
#include "plugin/base/per_thread.h"
#include "plugin/base/util.h"
#include "ucx_backend/library.h"

HW_PER_THREAD(watches);

int hw_ucx_sockets_watch(struct nt_address *to)
{
    struct nt_address **watch = hw_per_thread_get(&watches, sizeof(void *));

    if (!watch)
        return hw_no_memory("a call of UCX");
    *watch = to;
    return HAUL_OK;
}

static struct nt_address *watched(void)
{
    struct nt_address **watch = hw_per_thread_find(&watches);

    return watch ? *watch : NULL;
}

/* Notes the address, if it leads beyond loopback. */
static bool observe(const struct sockaddr *socket)
{
    struct nt_address *observed = watched();

    if (!observed || (socket->sa_family != AF_INET && socket->sa_family != AF_INET6))
        return false;

    struct nt_address address = nt_address_of_socket(socket);

    if (nt_address_is_loopback(&address))
        return false;
    *observed = address;
    return true;
}

static int our_socket(int family, int type, int protocol)
{
    return socket(family, type | SOCK_CLOEXEC, protocol);
}

static int our_accept(int fd, struct sockaddr *from, socklen_t *length)
{
    return accept4(fd, from, length, SOCK_CLOEXEC);
}

static int our_bind(int fd, const struct sockaddr *address, socklen_t length)
{
    union nt_sockaddr bound = {0};

    if (bind(fd, address, length))
        return -1;
    length = sizeof(bound);
    if (watched() && !getsockname(fd, &bound.any, &length))
        observe(&bound.any);
    return 0;
}

static int our_connect(int fd, const struct sockaddr *to, socklen_t length)
{
    if (!observe(to))
        return connect(fd, to, length);
    errno = ENETUNREACH;
    return -1;
}

static const struct {
    const char *name;
    void (*function)(void);
} replacements[] = {
    {"socket", (void (*)(void))our_socket},
    {"accept", (void (*)(void))our_accept},
    {"bind", (void (*)(void))our_bind},
    {"connect", (void (*)(void))our_connect},
};

/* What the loader knows of libucs. */
struct object {
    uintptr_t base;
    uintptr_t tags[DT_NUM]; /* of its dynamic section */
    uintptr_t sealed;       /* the pages that the loader has made read-only after filling them */
    uintptr_t sealed_end;
};

static void store(const struct object *object, uintptr_t slot, void (*function)(void))
{
    size_t size = (size_t)getpagesize();
    void *page = hw_pointer(slot & -size);
    bool sealed = slot >= (object->sealed & -size) && slot < (object->sealed_end & -size);

    if (sealed && mprotect(page, size, PROT_READ | PROT_WRITE))
        return;
    __atomic_store_n((uintptr_t *)hw_pointer(slot), (uintptr_t)function, __ATOMIC_RELEASE);
    if (sealed)
        mprotect(page, size, PROT_READ);
}

/* glibc adds the base to these tags, and other loaders do not. */
static const void *table(const struct object *object, int tag)
{
    return hw_pointer(object->tags[tag] + (object->tags[tag] < object->base ? object->base : 0));
}

static void replace_in(const struct object *object, int tag, int size_tag)
{
    const Elf64_Sym *symbols = table(object, DT_SYMTAB);
    const char *names = table(object, DT_STRTAB);
    const Elf64_Rela *entries = table(object, tag);

    for (size_t i = 0; i < object->tags[size_tag] / sizeof(*entries); i++) {
        const char *name = names + symbols[ELF64_R_SYM(entries[i].r_info)].st_name;

        for (size_t j = 0; j < HW_COUNT(replacements); j++)
            if (!strcmp(name, replacements[j].name))
                store(object, object->base + entries[i].r_offset, replacements[j].function);
    }
}

static int visit(struct dl_phdr_info *info, size_t size, void *arg)
{
    struct object object = {info->dlpi_addr};
    const Elf64_Dyn *dynamic = NULL;
    bool is_libucs = false;

    for (const Elf64_Phdr *at = info->dlpi_phdr; at < info->dlpi_phdr + info->dlpi_phnum; at++) {
        uintptr_t start = object.base + at->p_vaddr;

        if (at->p_type == PT_LOAD)
            is_libucs |= (uintptr_t)hw_ucx.ucs_status_string - start < at->p_memsz;
        if (at->p_type == PT_DYNAMIC)
            dynamic = hw_pointer(start);
        if (at->p_type == PT_GNU_RELRO) {
            object.sealed = start;
            object.sealed_end = start + at->p_memsz;
        }
    }
    /* The program itself has no name. If UCX is linked into it, the imports are not UCX's alone. */
    if (!is_libucs || !dynamic || !info->dlpi_name[0])
        return is_libucs;
    for (; dynamic->d_tag != DT_NULL; dynamic++)
        if (dynamic->d_tag > 0 && dynamic->d_tag < DT_NUM)
            object.tags[dynamic->d_tag] = dynamic->d_un.d_val;
    replace_in(&object, DT_JMPREL, DT_PLTRELSZ);
    replace_in(&object, DT_RELA, DT_RELASZ);
    return 1;
}

void hw_ucx_sockets_intercept(void)
{
    dl_iterate_phdr(visit, NULL);
}
